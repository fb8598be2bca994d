"""The error of a run whose numbers are no longer finite."""

from finetune_api.reasons import JobError, Reason


def diverged(finding: str, step: int) -> JobError:
    return JobError(
        Reason.DIVERGED,
        f"{finding} at step {step}. The checkpoints before it are kept. Lower training.learningRate, or use bf16 or "
        "fp32 as training.precision.",
    )
