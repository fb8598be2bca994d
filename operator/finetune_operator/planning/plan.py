"""The plan: what the spec says, else a safe default, made leaner by each out-of-memory failure."""

from collections.abc import Iterator
from dataclasses import replace

from finetune_api.plan import Plan
from finetune_api.quantities import MIB, parse_quantity
from finetune_api.reasons import JobError, Reason
from finetune_api.reports import Facts
from finetune_api.spec import JobSpec
from finetune_operator.planning import memory
from finetune_operator.planning.deepspeed_input import Wishes, highest_stage
from finetune_operator.planning.memory import Choice

_ASSUMED_DEVICE_MEMORY = "24Gi"
_USABLE_SHARE = 0.85
_LARGEST_MICRO_BATCH = 8
_SAVE_BYTES_PER_SECOND = 100 * MIB
_GRACE_FOR_A_STEP = 120


def make_plan(spec: JobSpec, facts: Facts, wishes: Wishes, *, device_ooms: int = 0, pod_ooms: int = 0) -> Plan:
    rows_per_device = -(-facts.global_batch_size // spec.compute.devices)

    def ladder(fixed: Wishes) -> list[Choice]:
        return list(_ever_leaner(spec, fixed, _first_choice(spec, facts, fixed, rows_per_device)))

    choices = ladder(wishes)
    choice = choices[min(device_ooms, len(choices) - 1)]
    # Only if the stage would change: planning afresh for a checkpoint's stage would undo what was made leaner.
    if (pinned := _keep_checkpoint_layout(spec, facts, wishes)).stage not in (None, choice.stage):
        choices = [each for each in choices if each.stage == pinned.stage] or ladder(pinned)
        choice = choices[min(device_ooms, len(choices) - 1)]
    return Plan(
        stage=choice.stage,
        offload=choice.offload,
        micro_batch_size=choice.micro_batch_size,
        gradient_accumulation=-(-rows_per_device // choice.micro_batch_size),
        gradient_checkpointing=choice.gradient_checkpointing,
        device_memory_bytes=memory.device_bytes(spec, facts, choice),
        host_memory_bytes=memory.host_bytes(spec, facts, choice) * 2**pod_ooms,
        scratch_bytes=memory.scratch_bytes(spec, facts),
        grace_seconds=min(3600, _GRACE_FOR_A_STEP + memory.checkpoint_bytes(facts) // _SAVE_BYTES_PER_SECOND),
    )


def assumed_facts(spec: JobSpec) -> Facts:
    """A model of a billion parameters with rows of full length, for planning before prepare has run."""
    return Facts(
        parameters=10**9,
        trainable_parameters=10**7 if spec.lora else 10**9,
        layers=16,
        hidden_size=2048,
        download_bytes=2 * 10**9 if spec.model.uri.startswith("hf://") else 0,
        rows=0,
        tokens=0,
        longest_row=spec.dataset.max_length,
        global_batch_size=min(spec.global_batch_size, 2**20),
        total_steps=0,
    )


def _keep_checkpoint_layout(spec: JobSpec, facts: Facts, wishes: Wishes) -> Wishes:
    saved = facts.checkpoint_layout
    if saved is None:
        return wishes
    if wishes.stage not in (None, saved.stage) or saved.stage < wishes.lowest_stage:
        raise JobError(
            Reason.CHECKPOINT_LAYOUT_CHANGED,
            f"The run's checkpoint was saved at ZeRO stage {saved.stage} and resumes at no other, but deepspeed now "
            f"asks for stage {wishes.lowest_stage}. Take that edit back, or change trigger to train from the start.",
        )
    if saved.stage > 0 and saved.devices != spec.compute.devices:
        raise JobError(
            Reason.CHECKPOINT_LAYOUT_CHANGED,
            f"The run's ZeRO checkpoint is split over {saved.devices} devices, but compute.nodes times "
            f"devicesPerNode is now {spec.compute.devices}. Take that edit back, or change trigger to train from the "
            "start.",
        )
    return replace(wishes, stage=saved.stage)


def _first_choice(spec: JobSpec, facts: Facts, wishes: Wishes, rows_per_device: int) -> Choice:
    compute = spec.compute
    on_cpu = compute.accelerator == "cpu"
    choice = Choice(
        stage=wishes.lowest_stage,
        offload=wishes.offload or "none",
        micro_batch_size=min(wishes.micro_batch_size or 1, rows_per_device),
        gradient_checkpointing=not on_cpu if compute.gradient_checkpointing is None else compute.gradient_checkpointing,
    )
    if on_cpu:  # more rows at once only add padding there
        return choice

    usable = parse_quantity(compute.device_memory or _ASSUMED_DEVICE_MEMORY) * _USABLE_SHARE
    while wishes.stage is None and compute.devices > 1 and choice.stage < highest_stage(spec):
        if memory.device_bytes(spec, facts, choice) <= usable:
            break
        choice = replace(choice, stage=choice.stage + 1)
    if wishes.micro_batch_size is None:
        for size in range(min(_LARGEST_MICRO_BATCH, rows_per_device), 1, -1):
            larger = replace(choice, micro_batch_size=size)
            if rows_per_device % size == 0 and memory.device_bytes(spec, facts, larger) <= usable:
                return larger
    return choice


def _ever_leaner(spec: JobSpec, wishes: Wishes, choice: Choice) -> Iterator[Choice]:
    """The cheapest savings come first. What the user set is kept."""
    yield choice
    while wishes.micro_batch_size is None and choice.micro_batch_size > 1:
        yield (choice := replace(choice, micro_batch_size=choice.micro_batch_size // 2))
    if spec.compute.gradient_checkpointing is None and not choice.gradient_checkpointing:
        yield (choice := replace(choice, gradient_checkpointing=True))
    if wishes.stage is None and spec.compute.devices > 1 and choice.stage < highest_stage(spec):
        yield replace(choice, stage=highest_stage(spec))
