"""The plan: how a run is spread over its hardware."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from finetune_api.base import Count, Document
from finetune_api.catalog.traits import ENGINES, EngineTraits, Sharding
from finetune_api.spec.compute import Offload, Stage

TOKENS_IN_A_BLOCK_OF_LOGITS = 2048
TOKENS_IN_A_SOFTMAX = 512  # of such a block, at a time, since a softmax works on copies in fp32
TOKENS_IN_A_DIVERGENCE = 64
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
    """The estimated peak memory of one device, by part."""

    weights: Count
    """The bytes on each device for the model's weights, with its adapter."""
    gradients: Count
    """The bytes on each device for the gradients."""
    optimizer: Count
    """The bytes on each device for the optimizer's state, and for what its step needs."""
    activations: Count
    """The bytes on each device for what the forward pass keeps for the backward pass."""
    loss: Count
    """The bytes on each device for the logits and their gradient."""
    communication: Count
    """The bytes on each device for buckets of gradients, and for weights that ZeRO-3 has gathered."""
    runtime: Count
    """The bytes on each device that the libraries need for themselves."""

    @property
    def total(self) -> int:
        return sum(self.model_dump().values())


class Hardware(Document):
    """What is known of a job's devices and nodes. A plan is made for it."""

    device_bytes: Count | None = None
    """One device's memory, in bytes. On cpu, one process's share of its pod's memory."""
    source: Literal["spec", "nodes", "attempt", "machine"] | None = None
    """Where deviceBytes is from: the spec, the nodes' labels, an attempt's measurement, or the local machine."""
    node_bytes: Count | None = None
    """The most bytes of memory that a pod could get on any of the job's nodes."""
    card: Annotated[str, Field(max_length=32)] | None = None
    """The kind of card, if the nodes' labels name one that the forecast knows."""
    shared: bool | None = None
    """Whether the nodes share each card among pods, so that deviceBytes is one pod's part."""


class MemoryRange(Document):
    """The device sizes for which a plan stands."""

    least: Count
    """The least device memory, in bytes, that the plan fits in."""
    most: Count | None = None
    """The device memory, in bytes, above which a faster plan would fit."""

    def holds(self, device_bytes: int) -> bool:
        return self.least <= device_bytes and (self.most is None or device_bytes <= self.most)


class Forecast(Document):
    basis: Annotated[str, Field(max_length=100)]
    """Where the forecast's hardware speeds are from, such as the maker's figures for a card."""
    least: Count
    """The fewest seconds that the run is likely to take."""
    most: Count
    """The most seconds that the run is likely to take."""


class Plan(Document):
    """How a run is spread over its hardware: the fastest choice that fits, of all that the spec leaves open."""

    stage: Stage
    """The ZeRO stage; 0 is plain DDP."""
    offload: Offload
    """What is kept in the host's memory instead of the device's: nothing, the optimizer, or the weights too."""
    devices: Count | None = None
    """The number of devices in all pods together."""
    nodes: Count | None = None
    """The number of pods in this attempt, which with compute.minNodes may be less than compute.nodes."""
    sequence_parallel: Count | None = None
    """The number of devices that each row is split over."""
    micro_batch_size: Count
    """Rows that a device computes at once."""
    gradient_accumulation: Count
    """Micro batches per step on each device."""
    gradient_checkpointing: bool
    """Whether any activations are recomputed in the backward pass, to save memory."""
    recomputed_layers: Count | None = None
    """How many layers recompute their activations in the backward pass."""
    attends_in_blocks: bool | None = None
    """Whether attention is computed for a block of queries at a time, to save memory where no fused kernel applies."""
    padding_free: bool = False
    """Whether a micro batch's rows are joined into one sequence, rather than padded."""
    shared_tokens: Annotated[float, Field(ge=0, lt=1)] | None = None
    """If rows share their starts: the fraction of a step's tokens that is not computed, because another row has it."""
    whole_logits: bool = False
    """Whether the loss takes the logits of all learned tokens at once, rather than in chunks."""
    logits_once: bool | None = None
    """Whether the loss and its gradient are computed together, in blocks, so that no logit is recomputed."""
    compile: bool = False
    """Whether torch.compile compiles the decoder's layers."""
    device_memory_bytes: Count
    """The estimated peak memory of each device, in bytes; on cpu, of each process."""
    memory: MemoryParts | None = None
    """The estimated peak memory of each device, by part."""
    hardware: Hardware = Hardware()
    """The devices and nodes that the plan was made for."""
    valid_for: MemoryRange | None = None
    """The device sizes that this plan suits. An attempt that measures another size stops, and is planned again."""
    doubtful: bool = False
    """True if no plan fits with a safe margin, so the one that needs the least memory is tried anyway."""
    host_memory_bytes: Count
    """The estimated peak memory of each pod, in bytes, with its shared memory."""
    cpu: Count | None = None
    """The cores that each pod requests."""
    scratch_bytes: Count
    """The bytes of local disk that each pod needs."""
    grace_seconds: Count
    """The seconds that a stopping pod gets to save a checkpoint."""
    seconds: Count | None = None
    """The forecast seconds of the whole run on this plan, from its pods' start to the trained weights."""
    device_seconds: Count | None = None
    """The forecast seconds of the whole run, multiplied by the number of devices."""
    cost: float | None = None
    """The forecast cost of the whole run, at compute.pricePerDeviceHour."""
    forecast: Forecast | None = None
    """The likely range around the forecast in plan.seconds, and what the forecast is based on."""

    @property
    def layout(self) -> Layout:
        return Layout.of(self.stage, self.devices or 1, self.sequence_parallel or 1)
