"""The plan: how a run is spread over its hardware."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from finetune_api.base import Count, Document
from finetune_api.catalog.traits import ENGINES, EngineTraits, Sharding
from finetune_api.spec.compute import Offload, Stage

TOKENS_IN_A_BLOCK_OF_LOGITS = 2048
TOKENS_IN_A_SOFTMAX = 512  # of such a block, at a time, since a softmax works on copies in fp32
GATHERED_PARAMETERS = 10**9  # a larger ZeRO-3 model stays split while it generates, which is slower


@dataclass(frozen=True)
class Layout:
    """How a run's model and optimizer lie on its devices."""

    engine: EngineTraits
    sharding: Sharding
    devices: int
    sequence_parallel: int = 1  # the devices that share each row

    @classmethod
    def of(cls, stage: int, devices: int, sequence_parallel: int = 1) -> "Layout":
        return cls(ENGINES[Sharding(stage)], Sharding(stage), devices, sequence_parallel)

    @property
    def data_parallel(self) -> int:
        """The devices, or groups of them, that each take rows of their own."""
        return self.devices // self.sequence_parallel

    @property
    def shards_optimizer(self) -> bool:
        return self.sharding >= Sharding.OPTIMIZER

    @property
    def shards_gradients(self) -> bool:
        return self.sharding >= Sharding.GRADIENTS

    @property
    def shards_weights(self) -> bool:
        return self.sharding >= Sharding.WEIGHTS

    @property
    def packs_weights(self) -> bool:
        """Whether the weights that train are views into one flat tensor, as under ZeRO-1 and 2."""
        return self.shards_optimizer and not self.shards_weights


class MemoryParts(Document):
    weights: Count
    """The model's weights, with its adapter."""
    gradients: Count
    """The gradients."""
    optimizer: Count
    """The optimizer's state, and what its step needs."""
    activations: Count
    """What the forward pass keeps for the backward pass."""
    loss: Count
    """The logits, and their gradient."""
    communication: Count
    """Buckets of gradients, and weights that ZeRO-3 has gathered."""
    runtime: Count
    """The libraries' own."""

    @property
    def total(self) -> int:
        return sum(self.model_dump().values())


class Hardware(Document):
    device_bytes: Count | None = None
    """One device's memory. On cpu, a process's share of its pod's."""
    source: Literal["spec", "nodes", "attempt", "machine"] | None = None
    """Where that figure is from. Absent, the first attempt measures it."""
    node_bytes: Count | None = None
    """The most memory that a pod could get on any of the job's nodes."""
    card: Annotated[str, Field(max_length=32)] | None = None
    """The kind of card, if the nodes' labels name one that the forecast knows."""
    shared: bool | None = None
    """Whether the nodes share each card among pods, so that deviceBytes is one pod's part."""


class MemoryRange(Document):
    least: Count
    """With less, the plan would not fit."""
    most: Count | None = None
    """With more, a faster plan would."""

    def holds(self, device_bytes: int) -> bool:
        return self.least <= device_bytes and (self.most is None or device_bytes <= self.most)


class Forecast(Document):
    basis: Annotated[str, Field(max_length=100)]
    """Where its rates are from."""
    least: Count
    """The fewest seconds that the run is likely to take."""
    most: Count
    """The most."""


class Plan(Document):
    stage: Stage
    """The ZeRO stage; 0 is plain DDP."""
    offload: Offload
    """What is kept in the host's memory."""
    devices: Count | None = None
    """The devices in all pods."""
    nodes: Count | None = None
    """This attempt's pods, which with compute.minNodes may be fewer than compute.nodes."""
    sequence_parallel: Count | None = None
    """The devices that share each row."""
    micro_batch_size: Count
    """Rows that a device computes at once."""
    gradient_accumulation: Count
    """Micro batches per step on each device."""
    gradient_checkpointing: bool
    """Whether any activations are recomputed."""
    recomputed_layers: Count | None = None
    """How many layers recompute theirs."""
    attends_in_blocks: bool | None = None
    """Whether an attention with sinks holds the scores of only a block of queries at a time."""
    padding_free: bool = False
    """Whether a micro batch's rows are joined into one sequence, rather than padded."""
    whole_logits: bool = False
    """Whether the loss takes the logits of all learned tokens at once, rather than in chunks."""
    logits_once: bool | None = None
    """Whether the loss takes a block of learned tokens' logits at a time, and their gradient along with them."""
    compile: bool = False
    """Whether torch.compile compiles the decoder's layers."""
    device_memory_bytes: Count
    """The estimated peak on each device; on cpu, in each process."""
    memory: MemoryParts | None = None
    """That peak, by part."""
    hardware: Hardware = Hardware()
    """What the plan was made for."""
    valid_for: MemoryRange | None = None
    """Until the device's memory is measured or set: the sizes for which the attempt may go on with this plan."""
    doubtful: bool = False
    """Whether even this, the leanest plan, leaves less room than it should."""
    host_memory_bytes: Count
    """The estimated peak in each pod, with its shared memory."""
    cpu: Count | None = None
    """The cores that each pod requests."""
    scratch_bytes: Count
    """The local disk that each pod needs."""
    grace_seconds: Count
    """The time that a stopping pod gets to save a checkpoint."""
    seconds: Count | None = None
    """The forecast for the whole run on this plan, from its pods' start to the trained weights."""
    device_seconds: Count | None = None
    """That, times the devices."""
    cost: float | None = None
    """That, at compute.pricePerDeviceHour."""
    forecast: Forecast | None = None
    """How sure those are."""

    @property
    def layout(self) -> Layout:
        return Layout.of(self.stage, self.devices or 1, self.sequence_parallel or 1)
