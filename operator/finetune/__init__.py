"""Fine-tuning from a notebook or a pipeline. docs/reference/command.md shows its use."""

from finetune.jobs import FineTuneError, Manifest, evaluate, predict, run, runs, submit, wait
from finetune_api.protocol.replies import Evaluated, RunSummary
from finetune_api.spec import JobSpec
from finetune_api.status.job import JobStatus
from finetune_api.status.reports import Result, Score

__all__ = [
    "Evaluated",
    "FineTuneError",
    "JobSpec",
    "JobStatus",
    "Manifest",
    "Result",
    "RunSummary",
    "Score",
    "evaluate",
    "predict",
    "run",
    "runs",
    "submit",
    "wait",
]
