"""What the model, the optimizer and the run's checkpoint rule out, whatever the hardware."""

import math
from dataclasses import replace

from finetune_api.catalog.traits import PORTABLE_OPTIMIZERS
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.status.facts import Facts
from finetune_api.validation.optimizers import needs_whole_weights
from finetune_operator.planning.choice import Task
from finetune_operator.planning.deepspeed_input import DeepSpeedOverrides

_FEWEST_TOKENS_ON_A_DEVICE = 2048  # of a row that is split unasked; with fewer, the exchanges outweigh the work


def why_weights_stay_whole(facts: Facts) -> str | None:
    """Why ZeRO-3 cannot split this model, or None if it can."""
    if facts.stored_as == "8bit":
        return f"is stored as bitsandbytes' {facts.stored_as} weights"
    return "has a tower that runs once for each image" if facts.shape and facts.shape.tower_calls_vary else None


def constrained_overrides(spec: JobSpec, facts: Facts, overrides: DeepSpeedOverrides) -> DeepSpeedOverrides:
    """The overrides, narrowed to what the checkpoint and the optimizer allow. Raises for what cannot run at all."""
    if overrides.lowest_stage == 3 and (why := why_weights_stay_whole(facts)):
        raise JobError(Reason.INVALID_SPEC, f"model.uri {why}, which ZeRO-3 cannot split. Use deepspeed.stage 2.")
    if spec.compute.gradient_checkpointing and facts.shape and facts.shape.cannot_recompute:
        message = f"compute.gradientCheckpointing is true, but {spec.model.uri} cannot recompute its layers. Remove it."
        raise JobError(Reason.INVALID_SPEC, message)
    check_row_split(Task(spec, facts))
    overrides = _keep_checkpoint_layout(spec, facts, overrides)
    if needs_whole_weights(spec) and facts.checkpoint_layout is None and overrides.lowest_stage > 0:
        raise JobError(
            Reason.INVALID_SPEC,
            f"training.optimizer {spec.training.optimizer} works on whole matrices, but deepspeed asks for ZeRO stage "
            f"{overrides.lowest_stage}, which would hand it flat shards. Use adamw, or remove deepspeed.",
        )
    return overrides


def _keep_checkpoint_layout(spec: JobSpec, facts: Facts, overrides: DeepSpeedOverrides) -> DeepSpeedOverrides:
    saved = facts.checkpoint_layout
    if saved is None or spec.training.optimizer in PORTABLE_OPTIMIZERS:
        return overrides
    layout = f"stage {saved.stage}" + f" on {saved.devices} devices" * (saved.stage > 0)
    cure = (
        f"training.optimizer {spec.training.optimizer} resumes on no other layout. Go back to {layout}, or change "
        "trigger to train from the start."
    )
    if overrides.stage not in (None, saved.stage) or saved.stage < overrides.lowest_stage:
        raise JobError(
            Reason.CHECKPOINT_LAYOUT_CHANGED,
            f"The run's checkpoint was saved at ZeRO stage {saved.stage}, but deepspeed now asks for stage "
            f"{overrides.lowest_stage}. {cure}",
        )
    if saved.stage > 0 and saved.devices != spec.compute.devices:
        raise JobError(
            Reason.CHECKPOINT_LAYOUT_CHANGED,
            f"The run's ZeRO checkpoint is split over {saved.devices} devices, but compute.nodes times "
            f"devicesPerNode is now {spec.compute.devices}. {cure}",
        )
    return replace(overrides, stage=saved.stage)


def row_splits(task: Task) -> list[int]:
    """The values of sequenceParallel that the plan may choose from."""
    compute = task.spec.compute
    if compute.sequence_parallel:
        return [compute.sequence_parallel]
    if _why_rows_stay_whole(task):
        return [1]
    most = max(1, task.facts.longest_row // _FEWEST_TOKENS_ON_A_DEVICE)
    return [each for each in _possible_splits(task) if each <= most]


def check_row_split(task: Task) -> None:
    if (wanted := task.spec.compute.sequence_parallel or 1) == 1:
        return
    if why := _why_rows_stay_whole(task):
        raise JobError(Reason.INVALID_SPEC, f"compute.sequenceParallel is {wanted}, but {why}. Remove one of the two.")
    if wanted not in (possible := _possible_splits(task)):
        raise JobError(
            Reason.INVALID_SPEC,
            f"compute.sequenceParallel is {wanted}, but it must divide the model's {task.shape.heads} attention heads "
            f"and the {task.spec.compute.devices} devices. Use {' or '.join(map(str, possible))}.",
        )


def _possible_splits(task: Task) -> list[int]:
    """Each device attends with its share of the heads."""
    common = math.gcd(task.spec.compute.devices, task.shape.heads or 1)
    return [each for each in range(1, common + 1) if common % each == 0]


def _why_rows_stay_whole(task: Task) -> str | None:
    spec, extra = task.spec, task.spec.extra_args
    if not spec.method_traits.splits_rows:
        return f"method {spec.method} needs each row on one device"
    if spec.compute.device.needs_fixed_shapes:
        return f"compute.accelerator {spec.compute.accelerator} pads its rows, and padded rows cannot be split"
    if task.shape.attention != "paddingFree":
        return f"model.uri {spec.model.uri} has an attention that is not known to work on split rows"
    if extra.get("label_smoothing_factor"):
        return "extraArgs.label_smoothing_factor needs each row on one device"
    if not task.padding_free:
        causes = ["neftune_noise_alpha"] * bool(extra.get("neftune_noise_alpha"))
        causes += ["pad_to_multiple_of"] * bool(task.pads_to_multiple_of)
        causes += ["padding_free"] * (extra.get("padding_free") is False)
        field = f"extraArgs.{causes[0]}" if causes else f"compute.attention {spec.compute.attention}"
        return f"{field} pads the rows, and padded rows cannot be split"
    return None
