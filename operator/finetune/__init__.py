"""Fine-tuning from a notebook or a pipeline. docs/reference/command.md shows its use."""

from finetune.jobs import FineTuneError, Manifest, run, runs, submit, wait
from finetune_api.protocol.replies import RunSummary
from finetune_api.spec import JobSpec
from finetune_api.status.job import JobStatus
from finetune_api.status.reports import Result, Score

__all__ = [
    "FineTuneError",
    "JobSpec",
    "JobStatus",
    "Manifest",
    "Result",
    "RunSummary",
    "Score",
    "run",
    "runs",
    "submit",
    "wait",
]
