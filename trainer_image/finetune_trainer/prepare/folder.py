"""Brings the run folder to where training can begin: adopts it, finds it prepared, or prepares it."""

from contextlib import suppress

from finetune_api.job_file import JobFile
from finetune_api.reasons import JobError
from finetune_api.reports import Outcome
from finetune_api.uris import parse_uri
from finetune_trainer.checkpoints.standing import standing_of
from finetune_trainer.checkpoints.store import CheckpointStore
from finetune_trainer.data.sources import data_fingerprint, open_sources
from finetune_trainer.reporting.exchange import Exchange
from finetune_trainer.storage.aliases import check_alias
from finetune_trainer.storage.hub import check_push_access
from finetune_trainer.storage.locations import check_cache
from finetune_trainer.storage.models import changed_since_the_run_began, fetch_model, resolve_adapter, resolve_model
from finetune_trainer.storage.records import RunRecord
from finetune_trainer.storage.run_folder import RunFolder
from finetune_trainer.tuning.bitsandbytes_import import import_bitsandbytes
from finetune_trainer.tuning.rewards import read_rewards, rewards_fingerprint


def prepare_folder(exchange: Exchange) -> Outcome:
    job = exchange.job()
    folder = RunFolder(job)
    record = folder.own_record()
    if record and (result := folder.result()):
        changed = _changed_inputs(job, record)
        # Nothing is left to plan, and the samples need the room.
        facts = record.facts.model_copy(update={"shape": None, "heaviest_batches": []})
        return Outcome(kind="Succeeded", result=result, facts=facts, report=standing_of(folder), changed_inputs=changed)

    if record and _model_was_replaced(job, record):
        if CheckpointStore(folder).committed_steps():
            raise changed_since_the_run_began(record.model)
        folder.discard()
        record = None

    if job.spec.output.alias:
        check_alias(job, job.spec.output.alias)
    if job.spec.output.hub:
        check_push_access(job.spec.output.hub.repo)
    if job.spec.cache:
        check_cache(job)
    with folder.claiming() as staging:
        if record is None:
            import_bitsandbytes()
            from finetune_trainer.prepare.new_run import prepare_new_run  # torch takes seconds to load

            record = folder.claim(staging, prepare_new_run(job, staging, exchange))
        else:
            print(f"{folder.uri} is prepared already.")
            if job.spec.compute.extra_args:
                from finetune_trainer.tuning.arguments import check_arguments

                check_arguments(job.spec, record.facts.total_steps, exchange.folder)

    if job.spec.cache:  # so that no device waits for the download
        fetch_model(job, "model.uri", record.model)

    report = standing_of(folder)
    marker = CheckpointStore(folder).marker(report.latest_checkpoint) if report.latest_checkpoint else None
    facts = record.facts.model_copy(update={"checkpoint_layout": marker.layout if marker else None})
    return Outcome(kind="Prepared", facts=facts, report=report)


def _model_was_replaced(job: JobFile, record: RunRecord) -> bool:
    """Also checks again that the model may be read, since an edit can take the token away."""
    on_hub = parse_uri(record.model.uri).scheme == "hf"
    now = resolve_model(job, "model.uri", record.model.uri, record.model.fingerprint if on_hub else "main")
    return now.fingerprint != record.model.fingerprint


def _changed_inputs(job: JobFile, record: RunRecord) -> list[str]:
    """A finished run needs its inputs no longer, so one that cannot be reached is no fault."""
    changed = []
    with suppress(JobError):
        model = job.spec.model
        if resolve_model(job, "model.uri", model.uri, model.revision).fingerprint != record.model.fingerprint:
            changed.append("model")
    with suppress(JobError):
        if data_fingerprint(*open_sources(job)) != record.data_fingerprint:
            changed.append("dataset")
    with suppress(JobError):
        if resolve_adapter(job) != record.adapter:
            changed.append("adapter")
    with suppress(JobError):
        if rewards_fingerprint(read_rewards(job)) != record.rewards_fingerprint:
            changed.append("rewards")
    return changed
