"""Over how many devices a row may be split."""

import math

from finetune_api.reasons import JobError, Reason
from finetune_operator.planning.choice import Task

_FEWEST_TOKENS_ON_A_DEVICE = 2048  # of a row that is split unasked; with fewer, the exchanges outweigh the work


def row_splits(task: Task) -> list[int]:
    """The values of sequenceParallel that the plan may choose from."""
    compute = task.spec.compute
    if compute.sequence_parallel:
        return [compute.sequence_parallel]
    if _why_rows_stay_whole(task):
        return [1]
    most = max(1, task.facts.longest_row // _FEWEST_TOKENS_ON_A_DEVICE)
    return [each for each in _possible(task) if each <= most]


def check_row_split(task: Task) -> None:
    if (wanted := task.spec.compute.sequence_parallel or 1) == 1:
        return
    if why := _why_rows_stay_whole(task):
        raise JobError(Reason.INVALID_SPEC, f"compute.sequenceParallel is {wanted}, but {why}. Remove one of the two.")
    if wanted not in (possible := _possible(task)):
        raise JobError(
            Reason.INVALID_SPEC,
            f"compute.sequenceParallel is {wanted}, but it must divide the model's {task.shape.heads} attention heads "
            f"and the {task.spec.compute.devices} devices. Use {' or '.join(map(str, possible))}.",
        )


def _possible(task: Task) -> list[int]:
    """Each device attends with its share of the heads."""
    common = math.gcd(task.spec.compute.devices, task.shape.heads or 1)
    return [each for each in range(1, common + 1) if common % each == 0]


def _why_rows_stay_whole(task: Task) -> str | None:
    spec, extra = task.spec, task.extra_args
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
