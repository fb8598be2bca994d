"""The run in MLflow."""

import os
import re
import time
from typing import Any, Literal

from finetune_api.protocol.job_file import JobFile
from finetune_api.spec.output import Mlflow
from finetune_api.times import parse_timestamp
from finetune_trainer.run.records import MetricsLine, RunRecord
from finetune_trainer.tracking.base import metrics_of, parameters_of, run_key

_KEY_TAG = "finetune_run"
_LONGEST_PARAMETER = 500  # older servers' limit


def experiment_name(settings: Mlflow, job_name: str) -> str:
    """Databricks takes only a path in its workspace. Every workspace has /Shared."""
    name = settings.experiment or job_name
    return f"/Shared/{name}" if settings.uri.startswith("databricks") and not name.startswith("/") else name


def mlflow_client(settings: Mlflow) -> Any:
    """Also points the whole process at the server."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # by default, minutes; we try again ourselves
    import mlflow

    in_unity_catalog = settings.uri.startswith("databricks") and (settings.register_as or "").count(".") == 2
    # Artifact stores and the model API take these from the process, not from a client.
    mlflow.set_tracking_uri(settings.uri)
    mlflow.set_registry_uri(
        settings.uri.replace("databricks", "databricks-uc", 1) if in_unity_catalog else settings.uri
    )
    return mlflow.MlflowClient()


class MlflowRun:
    """The Tracker for MLflow. It finds its run by a tag, or creates it."""

    def __init__(self, job: JobFile, record: RunRecord) -> None:
        settings = job.spec.reporting.mlflow
        assert settings
        self.client = client = mlflow_client(settings)
        from mlflow.entities import Param

        name, key = experiment_name(settings, job.name), run_key(job, record)
        experiment = client.get_experiment_by_name(name)
        experiment_id = experiment.experiment_id if experiment else client.create_experiment(name)
        found = client.search_runs(
            [experiment_id], f"tags.{_KEY_TAG} = '{key}'", order_by=["start_time ASC"], max_results=1
        )
        run = found[0] if found else client.create_run(experiment_id, run_name=job.run_name, tags={_KEY_TAG: key})
        self.id: str = run.info.run_id
        if run.info.status == "FAILED":
            client.update_run(self.id, status="RUNNING")
        parameters = [
            Param(re.sub(r"[^\w. /-]", "_", name)[:250], str(value)[:_LONGEST_PARAMETER])
            for name, value in parameters_of(record).items()
        ]
        client.log_batch(self.id, params=parameters)
        self._sent = {metric.step for metric in client.get_metric_history(self.id, "epoch")}

    def send(self, lines: list[MetricsLine]) -> None:
        from mlflow.entities import Metric

        new = [line for line in lines if line.step not in self._sent]
        metrics = [
            Metric(name, value, 1000 * parse_timestamp(line.update_time or ""), line.step)
            for line in new
            for name, value in metrics_of(line).items()
        ]
        if metrics:
            self.client.log_batch(self.id, metrics=metrics)  # the client splits it to the server's limits
        self._sent |= {line.step for line in new}

    def send_scores(self, scores: dict[str, float], step: int) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        self.client.log_batch(self.id, metrics=[Metric(name, value, now, step) for name, value in scores.items()])

    def finish(self, state: Literal["FINISHED", "FAILED"]) -> None:
        self.client.set_terminated(self.id, state)
