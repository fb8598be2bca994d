"""The tables of what varies: methods, engines, devices, back ends and the roles of pods.

An entry holds what planning must know without torch, and names the module that holds the rest. Other code asks for a
trait, and never compares a name.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Literal


@dataclass(frozen=True)
class MethodTraits:
    module: str  # in finetune_trainer.methods
    trl_config: str  # the class whose fields extraArgs sets
    learning_rate: float  # the default
    lora_learning_rate: float
    sequences_per_row: int = 1
    generates: bool = False  # it samples completions, in equal numbers on every device
    splits_rows: bool = False  # its loss is a sum over tokens, so that several devices can share a row
    takes_images: bool = False
    has_own_loss: bool = False  # a model's eval loss needs no reference and no reward, so any model has one


METHODS = {
    "sft": MethodTraits("sft", "SFTConfig", 2e-5, 2e-4, splits_rows=True, takes_images=True, has_own_loss=True),
    "dpo": MethodTraits("dpo", "DPOConfig", 1e-6, 1e-5, sequences_per_row=2, takes_images=True),
    "grpo": MethodTraits("grpo", "GRPOConfig", 1e-6, 1e-5, generates=True),
}


class Sharding(IntEnum):
    """What is split over the devices. Each includes those before it, and its number is the ZeRO stage."""

    NONE = 0
    OPTIMIZER = 1
    GRADIENTS = 2
    WEIGHTS = 3


@dataclass(frozen=True)
class EngineTraits:
    module: str  # in finetune_trainer.engines
    shardings: tuple[Sharding, ...]
    keeps_master_weights: bool  # an fp32 copy of its own. Otherwise the model's weights are that copy, under autocast
    reads_deepspeed_config: bool = False


ENGINES = (
    EngineTraits("ddp", (Sharding.NONE,), keeps_master_weights=False),
    EngineTraits("deepspeed", tuple(Sharding)[1:], keeps_master_weights=True, reads_deepspeed_config=True),
)


@dataclass(frozen=True)
class DeviceTraits:
    module: str  # in finetune_trainer.devices
    resource_name: str | None
    image_variant: str
    is_host: bool = False  # it computes in the pod's own memory, and nothing is claimed for it
    runs_cuda: bool = False  # so it has Triton's kernels, and an image for each version of CUDA
    runs_bitsandbytes: bool = True
    needs_fixed_shapes: bool = False  # it compiles a graph for each shape


DEVICES = {
    "nvidia": DeviceTraits("cuda", "nvidia.com/gpu", "cuda", runs_cuda=True),
    "gaudi": DeviceTraits("gaudi", "habana.ai/gaudi", "gaudi", runs_bitsandbytes=False, needs_fixed_shapes=True),
    "cpu": DeviceTraits("cpu", None, "cpu", is_host=True),
}
HOST = "cpu"  # where the pods run that claim no device

# The kinds of object that can run an attempt, each with its module in finetune_operator.backends.
BACKENDS = {
    "StatefulSet": "statefulset",
    "PyTorchJob": "pytorch_job",
}
DEFAULT_BACKEND = "StatefulSet"


@dataclass(frozen=True)
class RoleTraits:
    name_suffix: str  # of its objects, before their number
    trains: bool = False  # an attempt, run by compute.backend. Any other is a batch Job
    on_devices: bool = False
    reads_sources: bool = False  # the rows and the rewards, which the other roles find in the run folder
    follows_training: bool = False


ROLES = {
    "prepare": RoleTraits("prepare", reads_sources=True),
    "train": RoleTraits("a", trains=True, on_devices=True),
    "standby": RoleTraits("standby", on_devices=True),
    "publish": RoleTraits("publish", follows_training=True),
}

if TYPE_CHECKING:
    MethodName = str
    DeviceName = str
    BackendName = str
    Role = str
else:  # the tables' keys, which pydantic checks and the CRD lists
    MethodName, DeviceName, BackendName, Role = (Literal[*table] for table in (METHODS, DEVICES, BACKENDS, ROLES))
