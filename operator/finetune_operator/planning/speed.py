"""A step's time in products and exchanges. On nominal hardware it ranks choices; the forecast gives it real rates."""

from dataclasses import dataclass, replace

from finetune_api.status.facts import Facts, operations_per_token
from finetune_operator.planning.choice import Choice, Task
from finetune_operator.planning.network import network_of


@dataclass(frozen=True)
class Rates:
    """The speeds of a device and of its links."""

    operations: float  # a second, as are the bytes below
    within_a_node: float
    between_nodes: float
    layer_seconds: float  # what a micro batch costs in each layer, however small it is


_DEVICE = Rates(operations=3e14, within_a_node=1e11, between_nodes=1e11, layer_seconds=1e-3)
_CPU = Rates(operations=1e11, within_a_node=1e9, between_nodes=5e8, layer_seconds=5e-3)
_HOST_LINK_BYTES = 1e10
_HOST_ADAM_PARAMETERS = 5e8
_ZERO_3_HOOKS = 3  # times layer_seconds


def nominal_rates(task: Task) -> Rates:
    if task.on_cpu:
        return _CPU
    return replace(_DEVICE, between_nodes=network_of(task.spec).likely) if task.spec.compute.nodes > 1 else _DEVICE


def tokens_per_device(task: Task, choice: Choice) -> float:
    """The tokens of a device in a step. Sorted rows are padded by about half the spread of their micro batch."""
    tokens = task.computed_tokens(choice) / task.spec.compute.devices
    if task.padding_free or choice.micro_batch_size == 1:
        return tokens
    spread = max(0, task.rows_per_device(choice.layout) * task.padded_row - tokens)
    return tokens + spread / (2 * task.accumulation(choice))


def step_seconds(task: Task, choice: Choice, rates: Rates | None = None, *, learned_logits_only: bool = False) -> float:
    facts, compute, rates = task.facts, task.spec.compute, rates or nominal_rates(task)
    batches, devices, tokens = task.accumulation(choice), compute.devices, tokens_per_device(task, choice)
    # Forward, backward through the activations, backward to the weights, and forward again.
    passes = 2 + (not task.spec.lora) + choice.recomputed_layers / max(1, facts.layers)
    operations = _products(task, choice) if learned_logits_only else 2 * passes * task.shape.active
    seconds = operations * tokens / rates.operations
    seconds += _attention_operations(task, choice) * tokens / rates.operations
    seconds += batches * facts.layers * rates.layer_seconds * (_ZERO_3_HOOKS if choice.layout.shards_weights else 1)

    gradients, weights = facts.trainable_parameters * task.value_bytes, facts.parameters * task.value_bytes
    moved = gradients * (1 + (batches if choice.layout.shards_gradients else 1)) + (
        2 * batches * weights if choice.layout.shards_weights else 0
    )
    seconds += moved * (1 - 1 / devices) / (rates.between_nodes if compute.nodes > 1 else rates.within_a_node)
    split = choice.layout.sequence_parallel
    if split > 1:  # each pass exchanges every layer's queries, keys, values and output
        link = rates.between_nodes if compute.devices_per_node % split else rates.within_a_node
        seconds += passes * facts.layers * tokens * 4 * facts.hidden_size * task.value_bytes * (1 - 1 / split) / link
    if task.generates:  # a pass for each token, and the weights are fetched for each unless they are held whole
        each_pass = facts.layers * rates.layer_seconds / 2
        if choice.layout.shards_weights and not task.gathers_to_generate:
            each_pass += weights / (rates.between_nodes if compute.nodes > 1 else rates.within_a_node)
        seconds += task.spec.sampled_tokens * each_pass + 2 * task.shape.active * tokens / rates.operations
    if facts.teacher:
        seconds += 2 * facts.teacher.active * tokens / rates.operations
    if choice.offload != "none":
        to_the_host = (1 + batches) * gradients + (2 * batches * weights if choice.offload == "all" else 0)
        seconds += (to_the_host / _HOST_LINK_BYTES + facts.trainable_parameters / _HOST_ADAM_PARAMETERS) / devices
    return seconds


def _products(task: Task, choice: Choice) -> float:
    """The operations of one token's matrix products, with those that are recomputed."""
    facts, head = task.facts, task.shape.vocabulary * task.facts.hidden_size
    repeats = 1 if task.generates else task.tokens_per_step / task.computed_tokens(choice)

    def needed(rows: Facts) -> float:
        """The output layer sees a shared start in each of its rows."""
        return operations_per_token(rows, adapted=task.spec.lora is not None, shared=1 - 1 / repeats) * repeats

    again = 2 * max(0, task.shape.active - head) * choice.recomputed_layers / max(1, facts.layers)
    if task.whole_logits(choice) or task.logits_once:
        return needed(facts) + again
    if task.on_cpu:  # where TRL's loss makes the logits of every token
        return needed(facts.model_copy(update={"learned_tokens": None})) + again + 2 * head * repeats
    return needed(facts) + again + 2 * head


def _attention_operations(task: Task, choice: Choice) -> float:
    """Attention's operations for one token, which meets half of its row. With very long rows they dominate."""
    facts = task.facts
    row = task.tokens_per_step / facts.global_batch_size / task.spec.method_traits.sequences_per_row
    return 2 * row * facts.hidden_size * (3 * facts.layers + choice.recomputed_layers)
