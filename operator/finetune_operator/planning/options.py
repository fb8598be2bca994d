"""Every way that a job may be run, given what the user has set, and the best of them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from finetune_api.quantities import GIB, parse_quantity
from finetune_api.spec.compute import Offload
from finetune_api.status.plan import Hardware, Layout, MemoryParts
from finetune_api.validation.optimizers import needs_whole_weights
from finetune_operator.planning import pod
from finetune_operator.planning.choice import Choice, Task
from finetune_operator.planning.constraints import row_splits, why_weights_stay_whole
from finetune_operator.planning.deepspeed_input import DeepSpeedOverrides
from finetune_operator.planning.memory import device_memory
from finetune_operator.planning.speed import step_seconds

MOST_OVERESTIMATE = 1.15  # `make bench` holds the memory model to this
_USABLE_SHARE = 0.9
_DRIVER_BYTES = GIB  # the device's context and NCCL's buffers, which torch does not count
_AS_FAST = 1.02
_LARGEST_MICRO_BATCH = 256
_MOST_TOKENS_ON_A_CPU = 1024  # after the start that they share; more only outgrow the caches
_UNASKED_OFFLOAD_PER_DEVICE = 256 * GIB
_OFFLOADS: tuple[Offload, ...] = ("none", "optimizer", "all")


@dataclass(frozen=True)
class Option:
    """A choice with its estimated memory, and its time for a step."""

    choice: Choice
    memory: MemoryParts
    device_bytes: int  # the parts' sum
    seconds: float

    @property
    def splits_rows(self) -> bool:
        return self.choice.layout.sequence_parallel > 1


def options_of(task: Task, overrides: DeepSpeedOverrides, hardware: Hardware) -> list[Option]:
    """Every choice, priced. An offload that nobody asked for is among them only if the pod has the memory for it."""
    compute = task.spec.compute
    host = parse_quantity(compute.memory) if compute.memory else _UNASKED_OFFLOAD_PER_DEVICE * compute.devices_per_node
    host = min(host, hardware.node_bytes or math.inf)
    options = []
    for choice in _choices(task, overrides):
        if overrides.offload or choice.offload == "none" or pod.held_host_bytes(task, choice) <= host:
            memory = device_memory(task, choice)
            options.append(Option(choice, memory, memory.total, step_seconds(task, choice)))
    return options


def fastest(options: list[Option]) -> Option:
    """The simplest of the options that are about as fast as the fastest."""
    best = min(option.seconds for option in options)

    def complexity(option: Option) -> tuple[int, ...]:
        choice = option.choice
        return _OFFLOADS.index(choice.offload), choice.layout.sharding, choice.recomputed_layers, option.device_bytes

    return min((option for option in options if option.seconds <= best * _AS_FAST), key=complexity)


def best_of(with_room: list[Option]) -> Option:
    """The fastest, but rows are split only where they demand it: where whole ones would need an offload."""
    whole = [option for option in with_room if not option.splits_rows]
    if any(option.choice.offload == "none" for option in whole):
        return fastest(whole)
    return fastest([option for option in with_room if option.choice.offload == "none"] or whole or with_room)


def leanest(options: list[Option]) -> Option:
    least = min(option.device_bytes for option in options)
    return fastest([option for option in options if option.device_bytes == least])


def device_size_for(task: Task, estimate: int) -> int:
    """The smallest device on which that estimate leaves enough room."""
    return math.ceil(estimate / _USABLE_SHARE) + (0 if task.on_cpu else _DRIVER_BYTES)


def fitting(task: Task, options: list[Option], device_bytes: float) -> list[Option]:
    return [option for option in options if device_size_for(task, option.device_bytes) <= device_bytes]


def _choices(task: Task, overrides: DeepSpeedOverrides) -> Iterator[Choice]:
    compute, layers = task.spec.compute, task.facts.layers
    stays_whole = task.quantization == "8bit" or why_weights_stay_whole(task.facts)
    highest = max(overrides.lowest_stage, 0 if needs_whole_weights(task.spec) else 2 if stays_whole else 3)
    stages = range(overrides.lowest_stage, highest + 1) if overrides.stage is None else [overrides.stage]
    # bitsandbytes' optimizers run on the device alone.
    may_offload = not task.on_cpu and task.spec.training.optimizer in ("adamw", "adamw_torch", "adamw_torch_fused")
    offloads = [overrides.offload] if overrides.offload else _OFFLOADS if may_offload else _OFFLOADS[:1]
    recomputed = sorted({-(-layers * quarters // 4) for quarters in range(5)})
    if compute.gradient_checkpointing is not None or task.shape.cannot_recompute:
        recomputed = [layers * bool(compute.gradient_checkpointing)]
    layouts = [Layout.of(stage, compute.devices, split) for split in row_splits(task) for stage in stages]
    sized = [(layout, size) for layout in layouts for size in _sizes(task, overrides, layout)]
    for (layout, size), offload, count in itertools.product(sized, offloads, recomputed):
        choice, stage = Choice(layout, offload, size, count), layout.sharding
        is_possible = stage >= {"none": 0, "optimizer": 1, "all": 3}[offload]
        # On one device, ZeRO splits nothing.
        is_useful = compute.devices > 1 or offload != "none" or stage == stages[0]
        own_tokens = task.heaviest_tokens(choice) - task.start_tokens(choice)
        is_too_large = task.on_cpu and size > 1 and own_tokens > _MOST_TOKENS_ON_A_CPU
        if is_possible and is_useful and (overrides.micro_batch_size or not is_too_large):
            yield choice


def _sizes(task: Task, overrides: DeepSpeedOverrides, layout: Layout) -> list[int]:
    rows = task.rows_per_device(layout)
    if task.generates:  # TRL splits a device's completions into equal parts
        even = [
            size
            for size in range(1, min(rows, overrides.micro_batch_size or _LARGEST_MICRO_BATCH) + 1)
            if rows % size == 0
        ]
        return even[-1:] if overrides.micro_batch_size else even
    if overrides.micro_batch_size:
        return [min(overrides.micro_batch_size, rows)]
    # For each number of micro batches, the smallest size that gives it.
    return sorted({-(-rows // -(-rows // size)) for size in range(1, min(rows, _LARGEST_MICRO_BATCH) + 1)})
