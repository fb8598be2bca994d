"""What ends a run before its last step."""

from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec


class StopRequested(Exception):  # noqa: N818
    """Raised on every rank at the same point, once all have agreed to stop."""


def diverged(finding: str, step: int) -> JobError:
    """The error of a run whose numbers are no longer finite."""
    return JobError(
        Reason.DIVERGED,
        f"{finding} at step {step}. The checkpoints before it are kept. Lower training.learningRate, or use bf16 or "
        "fp32 as training.precision.",
    )


def unsupported_logits(spec: JobSpec) -> JobError:
    return JobError(
        Reason.INVALID_MODEL,
        f"model.uri: {spec.model.uri} does something to its logits that TRL's loss leaves out, so this job would learn "
        "the wrong thing. Name another model, or try sft with the plain loss: no label smoothing, and "
        "router_aux_loss_coef: 0 in training.extraArgs if it has experts.",
    )
