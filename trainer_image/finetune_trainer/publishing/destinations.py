"""The Hub, and MLflow's registry."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from huggingface_hub import HfApi

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason, gist
from finetune_trainer.run.records import RunRecord
from finetune_trainer.stores.hub import falling_back_from_xet, hub_errors
from finetune_trainer.stores.hub_access import check_privacy
from finetune_trainer.tracking.mlflow_run import MlflowRun

logger = logging.getLogger(__name__)

# An earlier push's files, which a loader might take in place of these.
_STALE = """*.safetensors *.safetensors.index.json adapter_config.json config.json Modelfile chat_template.*
additional_chat_templates/* tokenizer.* special_tokens_map.json added_tokens.json vocab.json merges.txt"""


def push_to_hub(job: JobFile, folder: Path) -> str:
    """Returns the commit."""
    hub, api = job.spec.output.hub, HfApi()
    assert hub
    with hub_errors("output.hub.repo", hub.repo, "main", Reason.ACCESS_DENIED):
        api.create_repo(hub.repo, private=hub.private, exist_ok=True)
        check_privacy(hub, api.model_info(hub.repo, timeout=60))  # it may have been made public since prepare
        commit = falling_back_from_xet(
            lambda: api.upload_folder(
                repo_id=hub.repo,
                folder_path=folder,
                commit_message=f"Add the run {job.run_name}",
                ignore_patterns=[".*"],
                delete_patterns=_STALE.split(),
            )
        )
    logger.info(f"Pushed to {hub.repo}, at {commit.oid}")
    return str(commit.oid)


def register_in_mlflow(job: JobFile, record: RunRecord, whole_model: Callable[[], AbstractContextManager[Path]]) -> str:
    """Returns the version."""
    settings = job.spec.reporting.mlflow
    assert settings
    try:
        run = MlflowRun(job, record)
        import mlflow

        # A pod may have died between registering and writing that down.
        quoted = str(settings.register_as).replace("'", "\\'")
        versions = run.client.search_model_versions(f"name = '{quoted}'")
        if ours := [each.version for each in versions if each.run_id == run.id]:
            return str(ours[0])
        with whole_model() as folder, mlflow.start_run(run.id):
            logged = mlflow.transformers.log_model(
                str(folder),
                name="model",
                task="llm/v1/chat" if record.tokenizer.chat else "llm/v1/completions",
                pip_requirements=[
                    f"{name}=={record.libraries[name].partition('+')[0]}"
                    for name in ("torch", "transformers", "accelerate")
                ],
                registered_model_name=settings.register_as,
            )
    except (JobError, OSError):
        raise
    except Exception as error:
        raise JobError(
            Reason.PUBLISH_FAILED,
            f"reporting.mlflow.registerAs: {settings.register_as} could not be registered at {settings.uri}: "
            f"{gist(error, 600)} Check the server and secrets.mlflow.",
        ) from error
    logger.info(f"Registered {settings.register_as}, version {logged.registered_model_version}")
    return str(logged.registered_model_version)
