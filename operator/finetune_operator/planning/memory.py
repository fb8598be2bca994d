"""A coarse and generous estimate of what a run holds in memory and on disk."""

from dataclasses import dataclass

from finetune_api.quantities import GIB, MIB
from finetune_api.reports import Facts
from finetune_api.spec import JobSpec
from finetune_api.spec.compute import Offload

_PROCESS_BYTES = GIB  # Python, torch and the device's context
_HOST_BYTES_PER_DEVICE = 4 * GIB
_AGENT_BYTES = 512 * MIB  # with torchrun
_GRADIENT_BYTES = 4
_OPTIMIZER_BYTES = 12  # Adam's two moments and an fp32 copy of the weight
_QUANTIZED_BYTES = {"4bit": 0.75, "8bit": 1.25}  # with their scales, and the embeddings, which stay as they are
_ACTIVATIONS_PER_UNIT = 50  # values kept per token, layer and unit of the model's width


@dataclass(frozen=True)
class Choice:
    """The settings that trade speed for memory."""

    stage: int
    offload: Offload
    micro_batch_size: int
    gradient_checkpointing: bool


def device_bytes(spec: JobSpec, facts: Facts, choice: Choice) -> int:
    def share(from_stage: int) -> int:
        return spec.compute.devices if choice.stage >= from_stage else 1

    weights = 0 if choice.offload == "all" else _weight_bytes(spec, facts) // share(3)
    gradients = facts.trainable_parameters * _GRADIENT_BYTES // share(2)
    optimizer = facts.trainable_parameters * _OPTIMIZER_BYTES // share(1) if choice.offload == "none" else 0
    layer_input = choice.micro_batch_size * facts.longest_row * facts.hidden_size * _value_bytes(spec)
    if choice.gradient_checkpointing:
        activations = layer_input * (facts.layers + _ACTIVATIONS_PER_UNIT)
    else:
        activations = layer_input * facts.layers * _ACTIVATIONS_PER_UNIT
    return _PROCESS_BYTES + weights + gradients + optimizer + activations


def host_bytes(spec: JobSpec, facts: Facts, choice: Choice) -> int:
    compute = spec.compute
    weights = _weight_bytes(spec, facts)
    offloaded = 0
    if choice.offload != "none":
        offloaded += facts.trainable_parameters * (_OPTIMIZER_BYTES + _GRADIENT_BYTES) // compute.nodes
    if choice.offload == "all":
        offloaded += weights // compute.nodes

    if compute.accelerator == "cpu":
        processes = compute.devices_per_node * device_bytes(spec, facts, choice)
    else:
        # Below stage 3 every process reads the whole model; at stage 3 one gathers it in order to save.
        copies = 1 if choice.stage == 3 else compute.devices_per_node
        processes = compute.devices_per_node * _HOST_BYTES_PER_DEVICE + copies * weights
    return _AGENT_BYTES + processes + offloaded + shared_memory_bytes(spec)


def shared_memory_bytes(spec: JobSpec) -> int:
    return max(GIB, 256 * MIB * spec.compute.devices_per_node)


def scratch_bytes(spec: JobSpec, facts: Facts) -> int:
    download = 0 if spec.cache else facts.download_bytes
    if spec.uris()["output.uri"].is_mounted:
        return GIB + download
    # The rows, the checkpoint that was resumed from, and the one on its way out.
    return GIB + download + 8 * facts.tokens + 2 * checkpoint_bytes(facts)


def checkpoint_bytes(facts: Facts) -> int:
    return facts.trainable_parameters * (_OPTIMIZER_BYTES + 4)


def _weight_bytes(spec: JobSpec, facts: Facts) -> int:
    return int(facts.parameters * _QUANTIZED_BYTES.get(spec.model.quantization, _value_bytes(spec)))


def _value_bytes(spec: JobSpec) -> int:
    precision = spec.training.precision
    return 4 if precision == "fp32" or (precision == "auto" and spec.compute.accelerator == "cpu") else 2
