"""What would make a job fit that does not: a change of its spec, or dropping its few longest rows."""

import itertools
import math
from bisect import bisect_left
from dataclasses import replace
from functools import partial

from finetune_api.base import Json
from finetune_api.quantities import describe_bytes, format_bytes
from finetune_api.spec import JobSpec
from finetune_api.spec.tuning import Lora
from finetune_api.status.facts import Facts
from finetune_api.status.plan import Hardware
from finetune_api.validation.optimizers import needs_whole_weights
from finetune_operator.planning import pod
from finetune_operator.planning.choice import Task
from finetune_operator.planning.constraints import constrained_overrides
from finetune_operator.planning.deepspeed_input import DeepSpeedOverrides
from finetune_operator.planning.nodes import LARGEST_DEVICE_BYTES, with_memory_from_spec
from finetune_operator.planning.options import device_size_for, fastest, fitting, leanest, options_of

_MORE_DEVICES = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 1024)
_SHORTEST_USEFUL_ROW = 256


def cures(task: Task, overrides: DeepSpeedOverrides, hardware: Hardware, device_bytes: int) -> list[str]:
    """Changes to the spec, as text. Each was planned, and makes the job fit by itself."""
    fits = partial(_fits, overrides=overrides, hardware=hardware, device_bytes=device_bytes)
    spec, found = task.spec, []
    free_task = _with(task, compute={"gradient_checkpointing": None, "sequence_parallel": None})
    free = DeepSpeedOverrides(None, None, None, {})
    if (fixed := _fixed_fields(task, overrides)) and fits(free_task, overrides=free):
        found.append(f"{' and '.join(fixed)} left unset")
    on_the_devices = replace(overrides, offload=overrides.offload or "none")
    devices = spec.compute.devices
    more = (
        count
        for count in _MORE_DEVICES
        if count > devices
        and not (task.generates and task.facts.global_batch_size % count)
        and count % (spec.compute.sequence_parallel or 1) == 0
        and fits(_with(task, compute={"nodes": 1, "devices_per_node": count}), overrides=on_the_devices)
    )
    if not task.on_cpu and (count := next(more, None)):
        found.append(f"{count - devices} more device{'s' * (count - devices > 1)}")
    adapted = task if spec.lora else _with_an_adapter(task)
    if not spec.lora and fits(adapted, overrides=on_the_devices):
        found.append("lora")
    can_quantize = spec.compute.device.runs_bitsandbytes and task.quantization == spec.model.quantization
    if can_quantize and spec.model.quantization != "4bit" and fits(_with(adapted, model={"quantization": "4bit"})):
        found.append("model.quantization 4bit" if spec.lora else "lora with model.quantization 4bit")
    if needs_whole_weights(spec) and fits(_with(task, training={"optimizer": "adamw"}), overrides=on_the_devices):
        found.append("training.optimizer adamw, which ZeRO can split")
    if task.generates:
        batches = (
            size
            for size in range(task.facts.global_batch_size // 2, 0, -1)
            if size % math.lcm(devices, spec.samples_per_row) == 0
        )
        if size := next((each for each in itertools.islice(batches, 64) if fits(_with_a_batch_of(task, each))), None):
            found.append(f"training.globalBatchSize {size}")
    room = spec.sampled_tokens
    longest = task.facts.longest_row - room
    lengths = (2**power for power in range(20, 0, -1) if _SHORTEST_USEFUL_ROW <= 2**power < longest)
    if length := next((each for each in lengths if fits(_with_rows_of(task, each + room))), None):
        found.append(f"dataset.maxLength {length}")
    if not task.on_cpu and overrides.offload is None and (memory := _memory_to_offload(task, overrides, device_bytes)):
        found.append(f"compute.memory {memory} to offload to, which is slow")
    least = device_size_for(task, leanest(options_of(task, overrides, hardware)).device_bytes)
    return found or [f"{describe_bytes(least)} for each {'process' if task.on_cpu else 'device'}"]


def row_limit(spec: JobSpec, facts: Facts, overrides: DeepSpeedOverrides, hardware: Hardware) -> int | None:
    """The most tokens that prepare should keep a row with. None if all rows fit, or dropping 1% would not help."""
    hardware = with_memory_from_spec(spec, hardware)
    is_certain = hardware.source not in (None, "nodes")  # labels cost no row, since larger nodes may come
    if facts.lowest_row_limit is None or (spec.compute.device.is_host and not is_certain):
        return None
    task, overrides = Task(spec, facts), constrained_overrides(spec, facts, overrides)
    size = hardware.device_bytes if is_certain and hardware.device_bytes else LARGEST_DEVICE_BYTES
    fits = partial(_fits, overrides=overrides, hardware=hardware, device_bytes=size)
    if fits(task):
        return None
    lengths = range(facts.lowest_row_limit, facts.longest_row)
    fitting_lengths = bisect_left(lengths, True, key=lambda length: not fits(_with_rows_of(task, length)))
    return lengths[fitting_lengths - 1] - spec.sampled_tokens if fitting_lengths else None


def _fits(task: Task, overrides: DeepSpeedOverrides, hardware: Hardware, device_bytes: int) -> bool:
    return bool(fitting(task, options_of(task, overrides, hardware), device_bytes))


def _fixed_fields(task: Task, overrides: DeepSpeedOverrides) -> list[str]:
    fields = {
        "compute.microBatchSize": (overrides.micro_batch_size or 1) > 1,
        "compute.gradientCheckpointing": task.spec.compute.gradient_checkpointing is False,
        "compute.sequenceParallel": task.spec.compute.sequence_parallel is not None,
        "deepspeed.stage": overrides.stage not in (None, 3),
        "deepspeed.offload": overrides.offload not in (None, "all"),
    }
    return [name for name, restricts in fields.items() if restricts]


def _memory_to_offload(task: Task, overrides: DeepSpeedOverrides, device_bytes: int) -> str | None:
    roomy = _with(task, compute={"memory": 2**60})
    options = fitting(roomy, options_of(roomy, overrides, Hardware()), device_bytes)
    return format_bytes(-(-pod.host_bytes(task, fastest(options).choice) // 2**30) * 2**30) if options else None


def _with(task: Task, **sections: Json) -> Task:
    changed = {name: getattr(task.spec, name).model_copy(update=fields) for name, fields in sections.items()}
    return Task(task.spec.model_copy(update=changed), task.facts)


def _with_an_adapter(task: Task) -> Task:
    lora, shape = Lora(), task.shape
    widths = {"adapter_inputs": shape.inputs + 3 * task.facts.hidden_size, "adapter_shared_inputs": shape.inputs}
    facts = {"trainable_parameters": lora.r * shape.linear_sides, "shape": shape.model_copy(update=widths)}
    return Task(task.spec.model_copy(update={"lora": lora}), task.facts.model_copy(update=facts))


def _with_a_batch_of(task: Task, size: int) -> Task:
    return Task(task.spec, task.facts.model_copy(update={"global_batch_size": size}))


def _with_rows_of(task: Task, length: int) -> Task:
    """The task if no row had more than that many tokens."""
    return Task(task.spec, task.facts.model_copy(update={"longest_row": length, "heaviest_batches": []}))
