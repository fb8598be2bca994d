"""A plan on a terminal: its layout, time and cost, a bar of its memory, and the alternatives."""

from contextlib import suppress
from dataclasses import replace

from rich.console import Console
from rich.table import Table
from rich.text import Text

from finetune_api.quantities import describe_bytes
from finetune_api.reasons import JobError
from finetune_api.spec.exports import GGUF
from finetune_api.spec.job import USUAL_BATCH_SIZE
from finetune_api.status.facts import Facts
from finetune_api.status.plan import Plan
from finetune_api.times import format_duration
from finetune_cli.display.output import counted, harmless_lines
from finetune_cli.display.status import describe_requests
from finetune_operator.planning.choice import Task
from finetune_operator.planning.deepspeed_input import DeepSpeedOverrides
from finetune_operator.planning.nodes import assumed_device_bytes
from finetune_operator.planning.options import Option, device_size_for, fastest, fitting, options_of
from finetune_operator.planning.plan import make_plan
from finetune_operator.planning.publishing import publishing_bytes

_BAR_WIDTH = 60
# A letter each, so that the bar reads without colour too.
_PARTS = {
    "weights": ("W", "blue"),
    "gradients": ("G", "cyan"),
    "optimizer": ("O", "magenta"),
    "activations": ("A", "green"),
    "loss": ("L", "yellow"),
    "communication": ("C", "red"),
    "runtime": ("R", "white"),
}


def show_plan(console: Console, task: Task, overrides: DeepSpeedOverrides, planned: Plan) -> None:
    facts, compute = task.facts, task.spec.compute
    assumed = None if task.on_cpu else assumed_device_bytes(task.spec)
    size = planned.hardware.device_bytes if planned.hardware.source else assumed
    steps = counted(facts.total_steps, "step") if facts.total_steps else "Steps"
    total = f"; {facts.total_steps * task.tokens_per_step:,} tokens in all" if facts.total_steps else ""
    split = planned.layout.sequence_parallel
    features = {
        f"each row split over {split} devices": split > 1,
        "no padding": planned.padding_free,
        "torch.compile": planned.compile,
    }
    micro_batches = counted(planned.gradient_accumulation, "micro batch", "es")
    lines = [
        f"{facts.trainable_parameters:,} of {facts.parameters:,} parameters train, on {compute.devices} x "
        f"{compute.accelerator}. {facts.trains or ''}".rstrip(),
        f"{steps} of {counted(facts.global_batch_size, 'row')} and {task.tokens_per_step:,} tokens{total}.",
        *describe_requests(facts.teacher_requests),
        *_chosen_training(facts),
        f"ZeRO stage {planned.stage}, offload {planned.offload}; {micro_batches} of up to "
        f"{counted(planned.micro_batch_size, 'row')} a step; "
        f"{planned.recomputed_layers} of {facts.layers} layers recomputed"
        + "".join(f"; {name}" for name, is_on in features.items() if is_on)
        + ".",
        *_shared_starts(task, planned),
        f"Each pod asks for {compute.cpu or planned.cpu} CPU, "
        f"{compute.memory or describe_bytes(planned.host_memory_bytes)} of memory and "
        f"{compute.scratch or describe_bytes(planned.scratch_bytes)} of disk.",
        f"Grace period: {planned.grace_seconds} s, enough to finish a step and save.",
    ]
    if task.spec.exports(GGUF):
        more = describe_bytes(publishing_bytes(task.spec, facts))
        lines.append(f"To serve and score a GGUF file, the publish pod asks for {more} more than a prepare pod.")
    if compute.is_elastic:
        sizes = ", ".join(map(str, smaller_node_counts(task, overrides))) or "none, so it would wait for all"
        lines.append(f"Of the smaller node counts that minNodes allows, these fit: {sizes}.")
    if facts.images:
        lines.insert(
            2, f"{counted(facts.images, 'image')} take {facts.image_tokens:,} of the rows' {facts.tokens:,} tokens."
        )
    lines += [*describe_forecast(planned, on_cpu=task.on_cpu), ""]
    console.print(Text(harmless_lines("\n".join(lines))))
    _show_memory(console, planned, size)
    if not (planned.hardware.source or task.on_cpu):
        console.print("That size is assumed. Set compute.deviceMemory; a cluster finds it out by itself.")
    if planned.doubtful and size and planned.device_memory_bytes <= size:
        console.print("That leaves little room. The job would be tried, and may run out of memory.")
    console.print()
    console.print(_alternatives(task, overrides, planned, size))


def _shared_starts(task: Task, planned: Plan) -> list[str]:
    shared, lora = task.facts.shared_starts, task.spec.lora
    start = "A start that rows share, such as a system prompt,"
    if planned.shared_tokens:
        return [f"{start} is computed once, which saves {planned.shared_tokens:.0%} of the tokens."]
    if shared and lora and lora.dropout:
        saving = 1 - shared.together / task.tokens_per_step
        return [f"{start} is computed for each row. Without lora.dropout, up to {saving:.0%} of the tokens are saved."]
    return []


def _chosen_training(facts: Facts) -> list[str]:
    if not (chosen := facts.chosen):
        return []
    answer = f"{(facts.learned_tokens or 0) / facts.rows:,.0f} tokens"
    rate = f", and a learning rate of {chosen.learning_rate:g}" if chosen.learning_rate else ""
    why_rate = " A short run needs a higher rate, and a narrow model more so." if chosen.learning_rate else ""
    return [
        f"Chosen for {counted(facts.rows, 'row')} with answers of about {answer}: "
        f"{counted(chosen.epochs, 'epoch')}, a global batch of {facts.global_batch_size}{rate}.",
        f"One epoch in batches of {USUAL_BATCH_SIZE} would have too few steps to learn from.{why_rate} Set "
        "training.epochs to choose for yourself.",
    ]


def smaller_node_counts(task: Task, overrides: DeepSpeedOverrides) -> list[int]:
    """The node counts from compute.minNodes up, other than compute.nodes, on which the job fits."""
    compute, sizes = task.spec.compute, []
    for nodes in range(compute.nodes - 1, (compute.min_nodes or compute.nodes) - 1, -1):
        with suppress(JobError):
            planned = make_plan(task.spec.with_compute(nodes=nodes), task.facts, overrides)
            needed = device_size_for(task, planned.device_memory_bytes)
            is_known = planned.hardware.source or task.on_cpu
            if not planned.doubtful and (is_known or needed <= assumed_device_bytes(task.spec)):
                sizes.append(nodes)
    return sizes


def _show_memory(console: Console, planned: Plan, size: int | None) -> None:
    assert planned.memory
    parts, peak = planned.memory.model_dump(), planned.device_memory_bytes
    cell, bar, so_far = max(peak, size or 0) / _BAR_WIDTH, Text(), 0
    for name, (letter, colour) in _PARTS.items():
        so_far += parts[name]
        bar.append(letter * (round(so_far / cell) - len(bar)), colour)
    bar.append("." * (_BAR_WIDTH - len(bar)), "dim")
    edge = round((size or peak) / cell)
    against = f" of {describe_bytes(size)}" if size else ""
    console.print(Text.assemble("[", bar[:edge], "]", bar[edge:], f" {describe_bytes(peak)}{against}"))
    for name, (letter, colour) in _PARTS.items():
        console.print(Text.assemble(" ", (letter, colour), f" {name:14}{describe_bytes(parts[name]):>12}"))
    if not parts["activations"]:
        console.print("The peak is in the optimizer's step, when the activations are gone.")
    elif not parts["gradients"]:
        console.print("The peak comes before the gradients exist. They later take the activations' place.")


def _alternatives(task: Task, overrides: DeepSpeedOverrides, planned: Plan, size: int | None) -> Table:
    """For each stage and offload, the best that it can do, with rows split as planned, whatever the spec has fixed."""
    spec = task.spec.with_compute(gradient_checkpointing=None, sequence_parallel=planned.layout.sequence_parallel)
    free = Task(spec, task.facts)
    layouts: dict[tuple[int, str], list[Option]] = {}
    for option in options_of(
        free, replace(overrides, stage=None, offload=None, micro_batch_size=None), planned.hardware
    ):
        layouts.setdefault((option.choice.layout.sharding, option.choice.offload), []).append(option)

    def with_room(options: list[Option]) -> list[Option]:
        return fitting(task, options, size) if size else options

    best = [fastest(with_room(each) or [min(each, key=lambda one: one.device_bytes)]) for each in layouts.values()]
    quickest = min(option.seconds for option in with_room(best) or best)
    table = Table("Stage", "Offload", "Micro batch", "Recomputed", "Peak", "Time", title="Alternatives", box=None)
    for option in best:
        choice = option.choice
        time = f"{option.seconds / quickest:.2f}x" if with_room([option]) else "no room"
        cells = choice.layout.sharding.value, choice.offload, choice.micro_batch_size, choice.recomputed_layers
        table.add_row(*map(str, cells), describe_bytes(option.device_bytes), time)
    return table


def describe_forecast(plan: Plan, *, on_cpu: bool) -> list[str]:
    if not (plan.seconds and plan.device_seconds and plan.forecast):
        return ["The time is unknown until the rows can be read, or training.maxSteps is set."]
    cost = f"a cost of {_amount(plan.cost)}" if plan.cost is not None else "set compute.pricePerDeviceHour for the cost"
    doubt = "A busy machine takes longer." if on_cpu else "No run on an accelerator has checked that range."
    least, most = format_duration(plan.forecast.least), format_duration(plan.forecast.most)
    return [
        f"About {format_duration(plan.seconds)}, or {_amount(plan.device_seconds / 3600)} device-hours; {cost}.",
        f"It may take from {least} to {most}. That is from {plan.forecast.basis}.",
        f"{doubt} It leaves out prepare, any wait for devices, evaluation and publishing.",
    ]


def _amount(number: float) -> str:
    return "under 0.01" if number < 0.005 else f"{number:,.2f}"
