"""What one device holds at the peak of a step. docs/guides/sizing.md explains it, and `make bench` checks it."""

from finetune_api.catalog.traits import Sharding
from finetune_api.quantities import MIB
from finetune_api.status.facts import QUERIES_IN_A_BLOCK
from finetune_api.status.plan import (
    TOKENS_IN_A_BLOCK_OF_LOGITS,
    TOKENS_IN_A_DIVERGENCE,
    TOKENS_IN_A_SOFTMAX,
    MemoryParts,
)
from finetune_operator.planning.choice import Choice, Task

FP32 = 4
_QUANTIZED_BYTES = {"4bit": 0.516, "8bit": 1.0}  # with their scales
_SCALE_BYTES = 0.016  # of those 4 bits
# By a part of the optimizer's name; the first that matches. Others count as Adam: two fp32 moments.
_STATE_BYTES = {"adafactor": 0.1, "sgd": 0, "lion_8bit": 1, "lion": 4, "ademamix": 12, "8bit": 2, "4bit": 1}
_CPU_PROCESS_BYTES = 590 * MIB  # Python and the libraries
_DEEPSPEED_PROCESS_BYTES = 60 * MIB
_WORKSPACE_BYTES = 128 * MIB  # cuBLAS's
# glibc's holes between the tensors that come and go, fitted to `make bench`. Gradients are born amid the activations,
# and outlive them; theirs is by ZeRO stage.
_HEAP_SLACK, _GRADIENTS_HEAP_SLACK = 1.15, (1.3, 1.3, 2.0, 1.3)
# TRL's tile of logits.
_TILE_TOKENS, _TILE_VOCABULARY = 4096, 32768
# DeepSpeed's defaults, in parameters.
_SUB_GROUP, _KEPT_FOR_REUSE = 10**9, 5 * 10**8


def device_memory(task: Task, choice: Choice) -> MemoryParts:
    """The larger peak of a step's first micro batch, and of a later one, which also holds the gradients so far."""
    first = _micro_batch_peak(task, choice, holds_gradients=choice.layout.shards_gradients)
    if task.accumulation(choice) == 1:
        return first
    later = _micro_batch_peak(task.without_longest_row, choice, holds_gradients=True)
    return max(later, first, key=lambda parts: parts.total)


def _micro_batch_peak(task: Task, choice: Choice, *, holds_gradients: bool) -> MemoryParts:
    slack = _HEAP_SLACK if task.on_cpu else 1
    gradients = _gradients(task, choice) * (_GRADIENTS_HEAP_SLACK[choice.layout.sharding] if task.on_cpu else 1)
    step = _optimizer_step(task, choice)
    activations, loss = (
        _activations(task, choice) * slack,
        (_loss(task, choice) + _head_with_trained_rows(task)) * slack,
    )
    # The optimizer steps once the activations are gone. A step's first gradients also take their place.
    in_their_place = 0 if holds_gradients else gradients
    # A heap's holes cannot take the one flat tensor of stages 1 and 2, and an offload never frees its own.
    needs_new_room = task.on_cpu and (choice.layout.packs_weights or choice.offload != "none")
    if activations + loss > step + in_their_place:
        gradients, step = gradients - in_their_place, step * needs_new_room
    elif not needs_new_room:
        activations = loss = 0
    # Completions are sampled before the step has gradients, except those that ZeRO holds on to.
    holds_on = choice.layout.shards_optimizer
    if (sampling := _sampling(task, choice) * slack) > activations + loss + step + gradients * (not holds_on):
        activations, loss, step, gradients = sampling, 0, 0, gradients * holds_on
    weights = _weights(task, choice) + _reference_weights(task, choice) + _teacher_weights(task, choice)
    return MemoryParts(
        weights=round(weights),
        gradients=round(gradients),
        optimizer=round(_optimizer(task, choice) + step),
        activations=round(activations),
        loss=round(loss),
        communication=round(_communication(task, choice)),
        runtime=_runtime(task, choice),
    )


def _runtime(task: Task, choice: Choice) -> int:
    if not task.on_cpu:
        return _WORKSPACE_BYTES
    return _CPU_PROCESS_BYTES + choice.layout.engine.reads_deepspeed_config * _DEEPSPEED_PROCESS_BYTES


def whole_weights(task: Task, choice: Choice) -> float:
    spec, facts = task.spec, task.facts
    if not spec.lora:
        return facts.parameters * _trained_bytes(task, choice)
    saved = task.value_bytes - _QUANTIZED_BYTES.get(task.quantization, task.value_bytes)
    frozen = facts.parameters * task.value_bytes - task.shape.quantizable * saved
    return frozen + facts.trainable_parameters * _trained_bytes(task, choice)


def optimizer_bytes(task: Task, choice: Choice) -> float:
    """For each parameter that trains."""
    name = task.spec.training.optimizer
    state = next((size for part, size in _STATE_BYTES.items() if part in name), 2 * FP32)
    return state + (FP32 if choice.layout.engine.keeps_master_weights else 0)


def _share(choice: Choice, part: Sharding) -> float:
    return 1 / choice.layout.devices if choice.layout.sharding >= part else 1


def _leaves_the_device(task: Task, choice: Choice, *offloads: str) -> bool:
    return choice.offload in offloads and not task.on_cpu


def _trained_bytes(task: Task, choice: Choice) -> int:
    """Of a weight that trains, and of its gradient."""
    return task.value_bytes if choice.layout.engine.keeps_master_weights else FP32


def _weights(task: Task, choice: Choice) -> float:
    whole = whole_weights(task, choice)
    scales = task.shape.quantizable * _SCALE_BYTES * (task.quantization == "4bit")  # every device keeps them all
    # An offload copies the shards into one tensor. On a CPU, the holes that they leave in the heap stay.
    copies = 1 if choice.offload != "all" else 2 if task.on_cpu else 0
    return scales + copies * (whole - scales) * _share(choice, Sharding.WEIGHTS)


def _reference_weights(task: Task, choice: Choice) -> float:
    """Only GRPO's penalty needs a second model, and only if every weight trains. DPO keeps log-probabilities."""
    has_penalty = task.spec.method_traits.is_rewarded and task.spec.extra_args.get("beta")
    return _weights(task, choice) if has_penalty and not task.spec.lora else 0


def whole_teacher(task: Task) -> float:
    return task.facts.teacher.parameters * task.value_bytes if task.facts.teacher else 0


def _teacher_weights(task: Task, choice: Choice) -> float:
    """ZeRO-3 splits them too. With no backward pass to come, it lets each layer go once that has run."""
    if not (teacher := task.facts.teacher):
        return 0
    ours = 0 if _leaves_the_device(task, choice, "all") else teacher.parameters * _share(choice, Sharding.WEIGHTS)
    return (ours + teacher.gathered * choice.layout.shards_weights) * task.value_bytes


def _sampling(task: Task, choice: Choice) -> float:
    """A device samples all its completions at once: their cache, a layer's work on the prompts, and the logits."""
    if not task.generates:
        return 0
    facts, shape, value = task.facts, task.shape, task.value_bytes
    prompt = max(1, facts.longest_row - task.spec.sampled_tokens)
    cached = facts.layers * facts.longest_row * (shape.cached or 2 * facts.hidden_size)
    cached *= value if task.spec.lora else _trained_bytes(task, choice)  # under autocast, the rotated keys are fp32
    each = cached + prompt * shape.activations_per_token * value + shape.vocabulary * 4 * FP32
    gathered = whole_weights(task, choice) if choice.layout.shards_weights and task.gathers_to_generate else 0
    merges = task.spec.lora and value == FP32 and task.quantization == "none" and not choice.layout.shards_weights
    return task.rows_per_device(choice.layout) * each + gathered + (shape.quantizable * FP32 if merges else 0)


def _gradients(task: Task, choice: Choice) -> float:
    whole = task.facts.trainable_parameters * _trained_bytes(task, choice)
    ours = 0 if _leaves_the_device(task, choice, "optimizer", "all") else whole * _share(choice, Sharding.OPTIMIZER)
    if choice.layout.sharding == Sharding.GRADIENTS and task.accumulation(choice) > 1:
        ours *= 2  # a micro batch's share, beside the sum of those before
    arriving = 0 if task.spec.lora else task.shape.largest_layer * _trained_bytes(task, choice)  # to be added to them
    return ours + arriving + (whole if choice.layout.sharding == Sharding.OPTIMIZER else 0)


def _optimizer(task: Task, choice: Choice) -> float:
    if _leaves_the_device(task, choice, "optimizer", "all"):
        return 0
    return task.facts.trainable_parameters * optimizer_bytes(task, choice) * _share(choice, Sharding.OPTIMIZER)


def _optimizer_step(task: Task, choice: Choice) -> float:
    """DeepSpeed hands the optimizer an fp32 copy of its gradients."""
    if not choice.layout.engine.keeps_master_weights or _leaves_the_device(task, choice, "optimizer", "all"):
        return 0
    ours = task.facts.trainable_parameters * _share(choice, Sharding.OPTIMIZER)
    return FP32 * (min(ours, _SUB_GROUP) if choice.layout.shards_weights else ours)


def _activations(task: Task, choice: Choice) -> float:
    facts, shape, tokens, recomputed = task.facts, task.shape, task.heaviest_tokens(choice), choice.recomputed_layers
    autocasts_weights = task.value_bytes < _trained_bytes(task, choice) and not task.spec.lora
    stream = facts.hidden_size * (FP32 if autocasts_weights else task.value_bytes)
    rebuilt = (task.shape.rebuilt or 0) * task.value_bytes
    # Each row gathers its own keys and values of a shared start, and gets its own last states.
    repeated = task.heaviest_tokens(choice, repeats=True) - tokens
    layer = tokens * _kept_per_token(task, choice) + rebuilt + repeated * (shape.cached or 0) * task.value_bytes
    # A layer in the backward pass holds its own activations, and about half as much again in their gradients.
    working = max(1.5 * layer, tokens * (shape.working or 0) * task.value_bytes)
    if shape.working and task.spec.lora:  # the dry run has measured those with frozen weights, except the scores'
        frozen = shape.activations_per_token * task.value_bytes + shape.norms * FP32
        gradients = max(0, shape.working * task.value_bytes - frozen) + _scores_per_token(task) / 2
        working = layer + tokens * gradients + rebuilt / 2
    held = max(facts.layers - recomputed - 1, 0) * layer + working + tokens * stream * (recomputed + 3)
    held += rebuilt  # its gradient is as large
    held += repeated * 2 * facts.hidden_size * FP32
    if task.attends_in_blocks:  # one block's scores, their softmax and the gradients of both
        held += tokens * shape.heads * min(facts.longest_row, QUERIES_IN_A_BLOCK) * 4 * FP32
    # A frozen tower keeps nothing, and has run before the first layer does.
    sequences = choice.micro_batch_size * task.spec.method_traits.sequences_per_row
    held = max(held, sequences * (shape.tower_bytes or 0)) + sequences * (shape.pixel_bytes or 0)
    return held + (task.value_bytes * task.shape.active if autocasts_weights else 0)


def _kept_per_token(task: Task, choice: Choice) -> float:
    spec, shape, value = task.spec, task.shape, task.value_bytes
    kept: float = shape.activations_per_token * value + shape.norms * FP32
    if not spec.lora:
        kept += shape.inputs * value + shape.norms * _trained_bytes(task, choice)
    elif spec.lora.dropout:  # each adapter keeps an input of its own, and the mask
        kept += shape.adapter_inputs * (value + (value if task.on_cpu else 1))
    else:
        kept += (shape.adapter_shared_inputs if task.quantization == "none" else shape.adapter_inputs) * value
    if (split := choice.layout.sequence_parallel) > 1:
        # Attention's output is kept on both sides of the exchange, and every device needs a head of keys and values.
        kept += task.facts.hidden_size * (1 + 2 * split / max(1, shape.heads)) * value
    return kept + _scores_per_token(task)


def _scores_per_token(task: Task) -> float:
    """What an attention without a fused kernel keeps, which grows with the row's length."""
    spec, shape, value = task.spec, task.shape, task.value_bytes
    eager = spec.compute.attention == "eager" or (shape.attention == "eager" and not task.attends_in_blocks)
    if eager or (task.on_cpu and shape.attention_dropout):  # where torch has no fused kernel with dropout
        per_weight = FP32 + (value < FP32) * value + shape.attention_dropout * 2 * value
        return shape.heads * task.facts.longest_row * per_weight
    return 0


def _loss(task: Task, choice: Choice) -> float:
    facts, shape, tokens = task.facts, task.shape, task.heaviest_tokens(choice, repeats=not task.generates)
    head_trains = not task.spec.lora or shape.trains_embeddings
    head_gradient = shape.vocabulary * facts.hidden_size * FP32 if head_trains else 0
    if facts.teacher:  # both models' logits, their gradient in blocks and whole, and a block's softmaxes
        learned = choice.micro_batch_size * task.spec.sampled_tokens
        logits = (4 * learned + 10 * min(learned, TOKENS_IN_A_DIVERGENCE)) * shape.vocabulary * FP32
        return max(logits, tokens * facts.teacher.activations_per_token * task.value_bytes) + head_gradient
    if task.whole_logits(choice):  # the log-probabilities, their gradient and the logits' gradient
        return tokens * _share_with_logits(task, choice) * shape.vocabulary * 3 * FP32 + head_gradient
    if task.logits_once:
        block = min(tokens, TOKENS_IN_A_BLOCK_OF_LOGITS) * shape.vocabulary * task.value_bytes
        # A softmax's input and output, and the slope of a soft cap. Then the block's share of the head's gradient.
        softmax = min(tokens, TOKENS_IN_A_SOFTMAX) * shape.vocabulary * (2 * FP32 + task.value_bytes)
        return block + head_gradient + max(softmax, head_gradient * task.value_bytes / FP32)
    tile = min(tokens, _TILE_TOKENS) * min(shape.vocabulary, _TILE_VOCABULARY)
    # Triton works within the tile; plain torch makes copies of it.
    return tile * FP32 * (1 if task.spec.compute.device.runs_cuda else 9) + head_gradient


def _head_with_trained_rows(task: Task) -> float:
    """Where only some tokens' rows train, the loss gets a copy of the output layer that has them."""
    size = task.shape.vocabulary * task.facts.hidden_size
    return size * task.value_bytes if task.shape.trains_embeddings and task.facts.trainable_parameters < size else 0


def _share_with_logits(task: Task, choice: Choice) -> float:
    """In a padded batch, a position that one row learns gets logits in all: from a usual prompt's end to the last."""
    facts = task.facts
    if not (facts.tokens and facts.learned_tokens):
        return 1
    unlearned = max(0, 1 - facts.learned_tokens / facts.tokens)
    if not task.padding_free and choice.micro_batch_size > 1:
        unlearned *= min(1, facts.tokens / max(1, facts.rows) / task.padded_row)
    return 1 - unlearned


def _communication(task: Task, choice: Choice) -> float:
    facts, shape, value = task.facts, task.shape, task.value_bytes
    if not choice.layout.shards_optimizer:  # DDP's buckets are a second copy of the gradients
        return 0 if task.spec.compute.devices == 1 else facts.trainable_parameters * FP32
    embedding = shape.vocabulary * facts.hidden_size
    # A gradient is whole until it is reduced, and the buckets are sized by transformers: the width squared.
    # A tied head's waits for the embedding's, to be added to it.
    largest_gradient = 0 if task.spec.lora else embedding * (1 + shape.tied)
    buffers = largest_gradient + 2 * facts.hidden_size**2
    if choice.layout.shards_weights:
        buffers += min(facts.parameters, _KEPT_FOR_REUSE + embedding + shape.largest_layer)
        # A layer that is gathered whole arrives in one buffer and is copied out of it, while the embedding is away.
        buffers += 0 if task.gathers_within_layers(choice) else max(0, shape.largest_layer - embedding)
    return buffers * value
