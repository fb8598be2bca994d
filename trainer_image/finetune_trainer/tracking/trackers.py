"""The trackers that a job asks for."""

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
