"""Registers a run's whole model in MLflow."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason, gist
from finetune_trainer.run.records import RunRecord
from finetune_trainer.tracking.mlflow_run import MlflowRun

logger = logging.getLogger(__name__)


def register_in_mlflow(job: JobFile, record: RunRecord, whole_model: Callable[[], AbstractContextManager[Path]]) -> str:
    """Returns the version. `whole_model` yields the model's folder, and is called only if none is registered."""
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
