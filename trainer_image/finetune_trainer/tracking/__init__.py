"""Sends a run's metrics to MLflow, TensorBoard and WandB, from a process of its own, so that none can slow training.

A tracker is a module with a `Tracker`, and a line in `trackers_of`. It may import run and what lies below that.
"""

from collections.abc import Callable

from finetune_api.protocol.job_file import JobFile
from finetune_api.spec import JobSpec
from finetune_trainer.run.records import RunRecord
from finetune_trainer.tracking.base import Tracker
from finetune_trainer.tracking.mlflow_run import MlflowRun
from finetune_trainer.tracking.tensorboard_files import TensorBoardFiles
from finetune_trainer.tracking.wandb_run import WandbRun

Connect = Callable[[JobFile, RunRecord], Tracker]


def trackers_of(spec: JobSpec) -> dict[str, Connect]:
    reporting = spec.reporting
    known: list[tuple[str, object, Connect]] = [
        ("MLflow", reporting.mlflow, MlflowRun),
        ("TensorBoard", reporting.tensorboard, TensorBoardFiles),
        ("WandB", reporting.wandb, WandbRun),
    ]
    return {name: connect for name, wanted, connect in known if wanted}
