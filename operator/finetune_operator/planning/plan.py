"""The plan: of all that the spec leaves open, the fastest choice that fits."""

import math

from finetune_api.quantities import describe_bytes, parse_quantity
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.spec.dataset import SEQUENCE_TOKENS
from finetune_api.status.facts import Facts
from finetune_api.status.plan import Hardware, MemoryRange, Plan
from finetune_operator.planning import pod
from finetune_operator.planning.advice import cures
from finetune_operator.planning.choice import Task
from finetune_operator.planning.constraints import constrained_overrides
from finetune_operator.planning.deepspeed_input import DeepSpeedOverrides
from finetune_operator.planning.forecast import COMPILING_PAYS_AFTER_SECONDS, forecast
from finetune_operator.planning.nodes import LARGEST_DEVICE_BYTES, assumed_device_bytes, with_memory_from_spec
from finetune_operator.planning.options import (
    MOST_OVERESTIMATE,
    Option,
    best_of,
    device_size_for,
    fitting,
    leanest,
    options_of,
)

_LABEL_TOLERANCE = 0.03
_NO_HARDWARE = Hardware()


class DoesNotFitError(JobError):
    """No plan fits the hardware. It carries the closest, which `finetune plan` shows."""

    def __init__(self, reason: Reason, message: str, plan: Plan) -> None:
        super().__init__(reason, message)
        self.plan = plan


def make_plan(
    spec: JobSpec,
    facts: Facts,
    overrides: DeepSpeedOverrides,
    hardware: Hardware = _NO_HARDWARE,
    *,
    leaner_than: int | None = None,
    pod_ooms: int = 0,
) -> Plan:
    """Raises DoesNotFitError, with the cures, if even the leanest choice is clearly too large."""
    task, hardware = Task(spec, facts), with_memory_from_spec(spec, hardware)
    overrides = constrained_overrides(spec, facts, overrides)
    if task.generates and facts.global_batch_size % spec.compute.devices:
        raise JobError(
            Reason.CHECKPOINT_LAYOUT_CHANGED,
            f"The run samples {facts.global_batch_size} completions a step, which {spec.compute.devices} devices "
            "cannot share equally. Take the edit of compute back, or change trigger to train from the start.",
        )
    options = options_of(task, overrides, hardware)
    if leaner_than is not None:
        options = [option for option in options if option.device_bytes <= leaner_than] or [leanest(options)]
    size = hardware.device_bytes if hardware.source else math.inf if task.on_cpu else assumed_device_bytes(spec)
    with_room = fitting(task, options, size or 0)
    option = best_of(with_room) if with_room else leanest(options)

    plan = _plan_of(task, option, hardware, pod_ooms)
    plan.doubtful = not with_room and hardware.source is not None
    if hardware.source in (None, "nodes") and not task.on_cpu:  # the pod may land on a node that is not there yet
        sizes = _valid_device_sizes(task, option, options)
        may_drop_rows = not with_room and facts.lowest_row_limit  # but only for a device that was measured
        plan.valid_for = sizes if may_drop_rows else _widened_to_the_labels(sizes, hardware)
    if leaner_than is None:  # what has run once is not refused
        _check_fit(task, overrides, plan, pod.held_host_bytes(task, option.choice))
    return plan


def assumed_facts(spec: JobSpec) -> Facts:
    """A model of a billion parameters with rows of full length, for planning before prepare has run."""
    facts = Facts(
        parameters=10**9,
        trainable_parameters=10**7 if spec.lora else 10**9,
        layers=16,
        hidden_size=2048,
        download_bytes=2 * 10**9 if spec.model.uri.startswith("hf://") else 0,
        rows=0,
        tokens=0,
        longest_row=min((spec.dataset.max_length or SEQUENCE_TOKENS) + spec.sampled_tokens, 2**31 - 1),
        global_batch_size=min(spec.global_batch_size, 2**20),
        total_steps=0,
    )
    if (spec.compute.sequence_parallel or 1) > 1:  # prepare will tell whether the real model allows it
        fit_to_split = {"attention": "paddingFree", "heads": spec.compute.sequence_parallel}
        facts.shape = Task(spec, facts).shape.model_copy(update=fit_to_split)
    return facts


def _plan_of(task: Task, option: Option, hardware: Hardware, pod_ooms: int) -> Plan:
    choice, compute = option.choice, task.spec.compute
    compiles = _compiling_pays(task, option) if compute.compile is None else compute.compile
    shared = min(max(0, 1 - task.computed_tokens(choice) / max(1, task.tokens_per_step)), 0.999)
    return Plan(
        stage=choice.layout.sharding.value,
        offload=choice.offload,
        devices=compute.devices,
        nodes=compute.nodes,
        sequence_parallel=choice.layout.sequence_parallel,
        micro_batch_size=choice.micro_batch_size,
        gradient_accumulation=task.accumulation(choice),
        gradient_checkpointing=choice.recomputed_layers > 0 or bool(compute.gradient_checkpointing),
        recomputed_layers=choice.recomputed_layers,
        attends_in_blocks=task.attends_in_blocks or None,
        padding_free=task.padding_free,
        shared_tokens=(round(shared, 3) or None) if task.shared_starts(choice) else None,
        whole_logits=task.whole_logits(choice),
        logits_once=task.logits_once or None,
        compile=compiles,
        device_memory_bytes=option.device_bytes,
        memory=option.memory,
        hardware=hardware,
        host_memory_bytes=pod.host_bytes(task, choice) * 2**pod_ooms,
        cpu=pod.cores(task, choice),
        scratch_bytes=pod.scratch_bytes(task, choice),
        grace_seconds=pod.grace_seconds(task, choice),
        **forecast(task, choice, hardware, compiles=compiles),
    )


def _compiling_pays(task: Task, option: Option) -> bool:
    """ZeRO-3's hooks within a layer and bitsandbytes' kernels cut its graph into small pieces. GRPO mostly samples."""
    spec = task.spec
    is_plain = (
        not task.gathers_within_layers(option.choice)
        and task.quantization == "none"
        and "torch_compile" not in task.spec.extra_args
    )
    is_long = option.seconds * task.facts.total_steps >= COMPILING_PAYS_AFTER_SECONDS
    return spec.compute.device.runs_cuda and is_plain and is_long and not task.generates


def _valid_device_sizes(task: Task, option: Option, options: list[Option]) -> MemoryRange:
    """A restart costs minutes, so a plan stands unless another is clearly faster."""
    faster = [
        each.device_bytes for each in options if each.seconds < 0.9 * option.seconds and best_of([option, each]) is each
    ]
    return MemoryRange(
        least=device_size_for(task, option.device_bytes), most=device_size_for(task, min(faster)) if faster else None
    )


def _widened_to_the_labels(sizes: MemoryRange, hardware: Hardware) -> MemoryRange:
    """A device that is as its labels say restarts nothing. A shared card may measure as large as the whole."""
    if not hardware.device_bytes:
        return sizes
    least = min(sizes.least, round(hardware.device_bytes * (1 - _LABEL_TOLERANCE)))
    if hardware.shared or sizes.most is None:
        return MemoryRange(least=least)
    return MemoryRange(least=least, most=max(sizes.most, round(hardware.device_bytes * (1 + _LABEL_TOLERANCE))))


def _check_fit(task: Task, overrides: DeepSpeedOverrides, plan: Plan, held_on_the_host: int) -> None:
    """Refuses only what is too large even if the estimate errs as far as it ever has."""
    compute, hardware = task.spec.compute, plan.hardware
    if task.on_cpu and not compute.memory:  # the nodes that there are say little of those that may be added
        return
    size = hardware.device_bytes or 0 if hardware.source else LARGEST_DEVICE_BYTES
    if plan.device_memory_bytes > size * MOST_OVERESTIMATE:
        likely_size = size if hardware.source else assumed_device_bytes(task.spec)
        needs = ", or ".join(cures(task, overrides, hardware, likely_size))
        if task.on_cpu:
            problem = f"compute.memory is {compute.memory}, but each pod would hold {describe_bytes(held_on_the_host)}"
            raise DoesNotFitError(Reason.POD_MEMORY_TOO_SMALL, f"{problem}. It needs more, or {needs}.", plan)
        problem = f"The leanest plan holds {describe_bytes(plan.device_memory_bytes)} on each device"
        against = _describe_device(hardware, likely_size)
        raise DoesNotFitError(Reason.DOES_NOT_FIT, f"{problem}, {against}. It needs {needs}.", plan)
    if (
        plan.offload != "none"
        and compute.memory
        and held_on_the_host > parse_quantity(compute.memory) * MOST_OVERESTIMATE
    ):
        raise DoesNotFitError(
            Reason.POD_MEMORY_TOO_SMALL,
            f"The devices are large enough, but the host is not: with offload {plan.offload} each pod would hold "
            f"{describe_bytes(held_on_the_host)}, and compute.memory is {compute.memory}. Raise or remove it, or add "
            "nodes.",
            plan,
        )


def _describe_device(hardware: Hardware, device_bytes: int) -> str:
    size = describe_bytes(device_bytes)
    return {
        "spec": f"and compute.deviceMemory is {size}",
        "nodes": f"and the nodes' labels give {size} (compute.deviceMemory outranks them)",
        None: f"which is more than any has. Take them to have {size}",
    }.get(hardware.source, f"and the device has {size}")
