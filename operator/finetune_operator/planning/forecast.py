"""A run's time and cost. docs/guides/sizing.md has the reasoning, and `make bench NAME=forecast` checks it."""

import math
from dataclasses import dataclass, replace

from finetune_api.base import Json
from finetune_api.catalog.cards import CARDS, Card, card_named
from finetune_api.quantities import GIB, parse_quantity
from finetune_api.status.facts import CpuRates
from finetune_api.status.plan import Hardware
from finetune_operator.planning import pod, speed
from finetune_operator.planning.choice import Choice, Task
from finetune_operator.planning.network import network_of
from finetune_operator.planning.nodes import selected_card

# The share of a card's peak that large products reach, and how often a step moves the bytes that it keeps.
_OF_A_CARDS_PEAK, _PASSES_ON_A_CARD = 0.65, 16
_OF_A_CARDS_PEAK_IN_FP32 = 0.05
_CARD_START_SECONDS, _COMPILING_SECONDS = 45, 60
_COMPILED_STEP = 0.8  # of the time
COMPILING_PAYS_AFTER_SECONDS = round(_COMPILING_SECONDS / (1 - _COMPILED_STEP))
# The same on a CPU, against the probe's rates. These are fitted.
_OF_THE_PROBES_RATE, _PASSES_ON_A_CPU = 0.68, 24
_ROWS_TO_FETCH_A_WEIGHT = 100  # a product takes as long as if it had that many more
_START, _START_WITH_DEEPSPEED = 1.2, 1.7  # times as long as prepare took to load its libraries
_OPTIMIZER_BYTES = 48  # moved for each weight that trains: summing, clipping and Adam
_DOWNLOAD_BYTES, _DISK_BYTES = 100e6, 400e6  # a second
_LONGEST_SECONDS = 2**40
# The run may take that many times as long, or as short.
_PROBED, _KNOWN_CARD, _ASSUMED_CARD, _SAMPLING = 1.25, 2, 3, 2


@dataclass(frozen=True)
class _Machine:
    rates: speed.Rates
    bandwidth: float  # of a device's memory, in bytes a second
    passes: float
    start_seconds: float
    basis: str
    spread: float
    rows_to_fetch: int = 0


def forecast(task: Task, choice: Choice, hardware: Hardware, *, compiles: bool) -> Json:
    """The plan's fields. None are given before the rows are counted, or on a CPU that was not probed."""
    facts, compute = task.facts, task.spec.compute
    if not facts.total_steps or (task.on_cpu and not facts.cpu_rates):
        return {}
    machine = _cpu(task, choice, facts.cpu_rates) if task.on_cpu and facts.cpu_rates else _card(task, hardware)
    seconds = quickest = slowest = _seconds(task, choice, machine, compiles=compiles)
    basis = machine.basis
    if compute.nodes > 1 and not task.on_cpu:
        network = network_of(task.spec)
        linked = (replace(machine.rates, between_nodes=rate) for rate in (network.fastest, network.slowest))
        quickest, slowest = (_seconds(task, choice, replace(machine, rates=each), compiles=compiles) for each in linked)
        basis += f", over {network.name}"
    spread, price = machine.spread * (_SAMPLING if task.generates else 1), compute.price_per_device_hour
    device_seconds = math.ceil(seconds) * compute.devices
    return {
        "seconds": math.ceil(seconds),
        "device_seconds": device_seconds,
        "cost": None if price is None else round(price * device_seconds / 3600, 2),
        "forecast": {"basis": basis, "least": int(quickest / spread), "most": math.ceil(slowest * spread)},
    }


def _seconds(task: Task, choice: Choice, machine: _Machine, *, compiles: bool) -> float:
    step = _step_seconds(task, choice, machine) * (_COMPILED_STEP if compiles and not task.on_cpu else 1)
    steps = (task.facts.total_steps + _evaluated_steps(task)) * step
    seconds = machine.start_seconds + compiles * _COMPILING_SECONDS + steps + _file_seconds(task, choice, steps)
    return min(seconds, _LONGEST_SECONDS / task.spec.compute.devices)


def _cpu(task: Task, choice: Choice, probed: CpuRates) -> _Machine:
    compute = task.spec.compute
    cores = min(probed.cores, math.ceil(parse_quantity(compute.cpu)) if compute.cpu else probed.cores)
    share = cores / compute.devices_per_node / probed.cores
    return _Machine(
        replace(
            speed.nominal_rates(task), operations=probed.operations * share * _OF_THE_PROBES_RATE, layer_seconds=1e-3
        ),
        bandwidth=probed.bandwidth * share,
        passes=_PASSES_ON_A_CPU,
        start_seconds=probed.import_seconds * (_START_WITH_DEEPSPEED if choice.layout.shards_optimizer else _START),
        basis="a probe of the CPU that prepare ran on",
        spread=_PROBED,
        rows_to_fetch=_ROWS_TO_FETCH_A_WEIGHT,
    )


def _card(task: Task, hardware: Hardware) -> _Machine:
    named = card_named(hardware.card or "") or selected_card(task.spec)
    card = named or _likeliest_card(task, hardware.device_bytes)
    part = (hardware.device_bytes or math.inf) / (card.gigabytes * GIB)
    is_sliced = hardware.shared or "mig-" in (task.spec.compute.resource_name or "")
    share = min(1, part) if is_sliced else 1
    reached = _OF_A_CARDS_PEAK_IN_FP32 if task.spec.expected_precision == "fp32" else _OF_A_CARDS_PEAK
    return _Machine(
        replace(speed.nominal_rates(task), operations=card.operations * share * reached),
        bandwidth=card.bandwidth * share,
        passes=_PASSES_ON_A_CARD,
        start_seconds=_CARD_START_SECONDS,
        basis=f"the maker's figures for {card.name}" + ("" if named else ", which is assumed"),
        spread=_KNOWN_CARD if named else _ASSUMED_CARD,
    )


def _likeliest_card(task: Task, device_bytes: int | None) -> Card:
    ours = [card for card in CARDS if card.accelerator == task.spec.compute.accelerator]
    return min(ours, key=lambda card: abs(card.gigabytes * GIB - device_bytes)) if device_bytes else ours[0]


def _step_seconds(task: Task, choice: Choice, machine: _Machine) -> float:
    """The products and exchanges, and then the work that waits for memory."""
    facts, shape, devices = task.facts, task.shape, task.spec.compute.devices
    layers = facts.layers + choice.recomputed_layers / 3
    kept = (shape.activations_per_token + 2 * shape.norms) * task.value_bytes * layers
    moved = machine.passes * kept * speed.tokens_per_device(task, choice)
    moved += _OPTIMIZER_BYTES * facts.trainable_parameters / (devices if choice.layout.shards_optimizer else 1)
    # Each micro batch fetches every expert, however few of its rows each gets.
    passes = task.accumulation(choice) * (2 if task.spec.lora else 3)
    fetching = 2 * passes * machine.rows_to_fetch * facts.parameters / machine.rates.operations
    products = speed.step_seconds(task, choice, machine.rates, learned_logits_only=True)
    return products + fetching + moved / machine.bandwidth


def _evaluated_steps(task: Task) -> float:
    """The forward passes over the held-out rows, and those for a reference or a KL term, as a number of steps."""
    facts, spec = task.facts, task.spec
    every = spec.steps_between_evaluations(facts.total_steps, math.ceil(facts.rows / facts.global_batch_size))
    evaluations = 2 + ((facts.total_steps - 1) // every if every else 0)
    rows = evaluations * facts.eval_rows
    if spec.method_traits.scores_reference:
        rows += min(facts.rows, facts.total_steps * facts.global_batch_size) + facts.eval_rows
    if spec.method_traits.scores_mismatches:
        rows = 2 * rows + facts.total_steps * facts.global_batch_size
    return rows / facts.global_batch_size / (2 if spec.lora else 3)


def _file_seconds(task: Task, choice: Choice, training_seconds: float) -> float:
    facts, settings = task.facts, task.spec.checkpoints
    by_steps = facts.total_steps // settings.every_steps if settings.every_steps else 0
    saves = 1 + max(by_steps, training_seconds // (60 * settings.every_minutes))
    weights = (facts.parameters + facts.trainable_parameters) * task.value_bytes  # loaded, and delivered
    download = 0 if task.spec.cache else facts.bytes_to_download
    return download / _DOWNLOAD_BYTES + (weights + saves * pod.checkpoint_bytes(task, choice)) / _DISK_BYTES
