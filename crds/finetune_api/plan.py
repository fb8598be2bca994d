"""The plan: how a run is spread over its hardware."""

from finetune_api.base import Count, Document
from finetune_api.spec.compute import Offload, Stage


class Plan(Document):
    stage: Stage
    """The ZeRO stage; 0 is plain DDP."""
    offload: Offload
    """What is kept in the host's memory."""
    micro_batch_size: Count
    """Rows that a device computes at once."""
    gradient_accumulation: Count
    """Micro batches per step on each device."""
    gradient_checkpointing: bool
    """Whether activations are recomputed."""
    device_memory_bytes: Count
    """The estimated peak on each device; on cpu, in each process."""
    host_memory_bytes: Count
    """The estimated peak in each pod, with its shared memory."""
    scratch_bytes: Count
    """The local disk that each pod requests."""
    grace_seconds: Count
    """The time that a stopping pod gets to save a checkpoint."""
