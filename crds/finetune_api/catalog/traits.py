"""The tables of what varies: methods, engines, devices, back ends and the roles of pods.

An entry holds what planning must know without torch, and names the module that holds the rest. Other code asks for a
trait, and never compares a name.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Literal


@dataclass(frozen=True)
class MethodTraits:
    """What the spec's rules, the run's hash and the plan know of a tuning method."""

    module: str  # in finetune_trainer.methods
    trl_config: str  # the class whose fields extraArgs sets
    learning_rate: float  # the default
    lora_learning_rate: float
    # Those of its section of the spec, which has its name; None if it has none. Run folders are named by a hash that
    # leaves these out, so add a new field's default, and never change one.
    frozen_defaults: dict[str, Any] | None = None
    refused_args: dict[str, str] = field(default_factory=dict)  # patterns of extraArgs' names, by their cure
    row_format: str | None = None  # the only dataset.format that it takes
    sequences_per_row: int = 1
    generates: bool = False  # it samples completions, in equal numbers on every device
    is_rewarded: bool = False  # its loss says nothing of a model, so the rewards stand in for it
    scores_reference: bool = False  # it passes over its rows once before the first step
    scores_mismatches: bool = False  # it also scores each prompt with another answer, with no gradient
    splits_rows: bool = False  # its loss is a sum over tokens, so that several devices can share a row
    takes_images: bool = False
    has_own_loss: bool = False  # a model's eval loss needs no reference and no reward, so any model has one
    # If its batch and epochs follow from the size of a small data set: its LoRA rate then, as a share of SFT's.
    small_data_rate: float | None = None


_FIXED_REFERENCE = {
    "the reference is the model as it starts, so remove it": "sync_ref_model ref_model_* precompute_ref_*",
    "this method's loss has no use for it, so remove it": "label_smoothing_factor",
}
_OWN_SAMPLING = {
    "set tokenizer.chatTemplate instead": "chat_template_kwargs",
    "the model that trains also generates, so remove it": "use_vllm vllm_* use_transformers_* "
    "transformers_continuous_batching_config",
    "the trainer logs and evaluates by itself, so remove it": "log_completions* log_multimodal "
    "log_unique_prompts num_completions_to_print num_generations_eval",
}
METHODS = {
    "sft": MethodTraits(
        "sft", "SFTConfig", 2e-5, 2e-4, splits_rows=True, takes_images=True, has_own_loss=True, small_data_rate=1
    ),
    "dpo": MethodTraits(
        "dpo",
        "DPOConfig",
        1e-6,
        1e-5,
        frozen_defaults={"beta": 0.1, "lossType": ["sigmoid"]},
        refused_args={"set dpo.beta instead": "beta", "set dpo.lossType instead": "loss_type", **_FIXED_REFERENCE},
        row_format="preference",
        sequences_per_row=2,
        scores_reference=True,
        takes_images=True,
    ),
    "kto": MethodTraits(
        "kto",
        "KTOConfig",
        1e-6,
        1e-5,
        frozen_defaults={"beta": 0.1},
        refused_args={"set kto.beta instead": "beta", **_FIXED_REFERENCE},
        scores_reference=True,
        scores_mismatches=True,
        small_data_rate=0.1,
    ),
    "grpo": MethodTraits(
        "grpo",
        "GRPOConfig",
        1e-6,
        1e-5,
        frozen_defaults={
            "numGenerations": 8,
            "maxCompletionLength": 256,
            "tools": [],
            "maxToolTurns": 4,
            "toolSeconds": 30,
        },
        refused_args={
            "set grpo.numGenerations instead": "num_generations",
            "set grpo.maxCompletionLength instead": "max_completion_length",
            "set each reward's weight instead": "reward_weights",
            "each step samples its own completions, so that a resume is exact; remove it": "num_iterations "
            "steps_per_generation generation_batch_size",
            "no checkpoint would hold its state, so remove it": "use_adaptive_entropy entropy_coef_* entropy_target",
            "set grpo.maxToolTurns instead": "max_tool_calling_iterations",
            **_OWN_SAMPLING,
            **_FIXED_REFERENCE,
        },
        row_format="prompt",
        generates=True,
        is_rewarded=True,
    ),
    "distill": MethodTraits(
        "distill",
        "DistillationConfig",
        2e-5,
        2e-4,
        frozen_defaults={"teacher": {"revision": "main", "trustRemoteCode": False}, "maxCompletionLength": 256},
        refused_args={
            "set distill.teacher instead": "teacher_model_*",
            "set distill.maxCompletionLength instead": "max_completion_length",
            "this method's loss has no use for it, so remove it": "label_smoothing_factor max_tool_calling_iterations",
            **_OWN_SAMPLING,
        },
        row_format="prompt",
        generates=True,
        small_data_rate=1,
    ),
}


class Sharding(IntEnum):
    """What is split over the devices. Each includes those before it, and its number is the ZeRO stage."""

    NONE = 0
    OPTIMIZER = 1
    GRADIENTS = 2
    WEIGHTS = 3


@dataclass(frozen=True)
class EngineTraits:
    """What the plan knows of an engine, which spreads training over the devices."""

    module: str  # in finetune_trainer.engines
    keeps_master_weights: bool  # an fp32 copy of its own. Otherwise the model's weights are that copy, under autocast
    reads_deepspeed_config: bool = False


_DEEPSPEED = EngineTraits("deepspeed", keeps_master_weights=True, reads_deepspeed_config=True)
# A plan and a checkpoint record only the stage, so each stage has one engine, for good.
ENGINES = {
    Sharding.NONE: EngineTraits("ddp", keeps_master_weights=False),
    Sharding.OPTIMIZER: _DEEPSPEED,
    Sharding.GRADIENTS: _DEEPSPEED,
    Sharding.WEIGHTS: _DEEPSPEED,
}

# Optimizers whose state is a number for each weight, so it can be split anew. Others keep blocks, factors or scales.
PORTABLE_OPTIMIZERS = ("adamw", "adamw_torch", "adamw_torch_fused", "sgd", "adagrad", "rmsprop")


@dataclass(frozen=True)
class DeviceTraits:
    """What the plan and the manifests know of a kind of device."""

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
    "JobSet": "jobset",
    "PyTorchJob": "pytorch_job",
}
DEFAULT_BACKEND = "StatefulSet"


@dataclass(frozen=True)
class RoleTraits:
    """What the operator knows of a pod's part in a job."""

    name_suffix: str  # of its objects, before their number
    trains: bool = False  # an attempt, run by compute.backend. Any other is a batch Job
    on_devices: bool = False
    reads_sources: bool = False  # the rows and the rewards, which the other roles find in the run folder
    follows_training: bool = False
    only_looks: bool = False  # at the inputs, to tell whether a schedule needs a new run


ROLES = {
    "check": RoleTraits("check", reads_sources=True, only_looks=True),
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
