"""Optimizers that look at a weight's shape, and so compute another update from ZeRO's flat shards."""

from finetune_api.spec import JobSpec
from finetune_api.status.plan import Plan
from finetune_api.status.warnings import JobWarning, WarningReason, warning

_SHAPE_AWARE = ("adafactor", "adalomo", "apollo", "galore", "stable_adamw")  # parts of their names


def needs_whole_weights(spec: JobSpec) -> bool:
    return any(part in spec.training.optimizer for part in _SHAPE_AWARE)


def optimizer_warnings(spec: JobSpec, plan: Plan) -> list[JobWarning]:
    """Only a run with a ZeRO checkpoint of an earlier release is still planned this way."""
    if not (needs_whole_weights(spec) and plan.layout.shards_optimizer):
        return []
    message = (
        f"training.optimizer {spec.training.optimizer} works on whole matrices, but ZeRO stage {plan.stage} hands it "
        "flat shards, so it learns differently than at stage 0. The run goes on as it began. To train it rightly, use "
        "adamw, or change trigger and remove deepspeed."
    )
    return [warning(WarningReason.OPTIMIZER_SHARDED, message)]
