"""Whether a few rows are too long for the devices, and so are dropped before the run has saved anything."""

from bisect import bisect_left

from finetune_api.spec import JobSpec
from finetune_api.status.facts import Facts
from finetune_api.status.plan import Hardware
from finetune_operator.planning.advice import with_rows_of
from finetune_operator.planning.choice import Task
from finetune_operator.planning.constraints import constrained_overrides
from finetune_operator.planning.deepspeed_input import DeepSpeedOverrides
from finetune_operator.planning.options import fitting, options_of
from finetune_operator.planning.plan import LARGEST_DEVICE_BYTES, with_memory_from_spec


def row_limit(spec: JobSpec, facts: Facts, overrides: DeepSpeedOverrides, hardware: Hardware) -> int | None:
    """The most tokens that prepare should keep a row with. None if all rows fit, or dropping 1% would not help."""
    hardware = with_memory_from_spec(spec, hardware)
    is_certain = hardware.source not in (None, "nodes")  # labels cost no row, since larger nodes may come
    if facts.lowest_row_limit is None or (spec.compute.device.is_host and not is_certain):
        return None
    task, overrides = Task(spec, facts), constrained_overrides(spec, facts, overrides)
    size = hardware.device_bytes if is_certain and hardware.device_bytes else LARGEST_DEVICE_BYTES

    def fits(other: Task) -> bool:
        return bool(fitting(other, options_of(other, overrides, hardware), size))

    if fits(task):
        return None
    lengths = range(facts.lowest_row_limit, facts.longest_row)
    fitting_lengths = bisect_left(lengths, True, key=lambda length: not fits(with_rows_of(task, length)))
    return lengths[fitting_lengths - 1] - spec.sampled_tokens if fitting_lengths else None
