"""Checks every place that a job will write to, so that none refuses it only after training."""

from finetune_api.protocol.job_file import JobFile
from finetune_api.spec.uris import parse_uri
from finetune_trainer.run.aliases import check_alias
from finetune_trainer.stores.hub_access import check_push_access
from finetune_trainer.stores.locations import local_path
from finetune_trainer.stores.volume_check import check_cache_volume, check_output_volume
from finetune_trainer.tracking.mlflow_check import check_mlflow


def check_destinations(job: JobFile) -> None:
    output, cache = job.spec.output, job.spec.cache
    if output.alias:
        check_alias(job, output.alias)
    if output.hub:
        check_push_access(output.hub)
    if job.spec.reporting.mlflow:
        check_mlflow(job.spec.reporting.mlflow, job.name)
    if cache:
        check_cache_volume(local_path(job, cache.uri), cache.uri)
    if parse_uri(output.uri).is_mounted:
        folder = local_path(job, output.uri)
        check_output_volume(folder / job.run_name, output.uri, has_alias=bool(output.alias))
