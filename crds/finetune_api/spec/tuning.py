"""Which weights train, and the optimizer's settings."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from finetune_api.base import SpecPart, at_most_one_of, rules
from finetune_api.spec.fields import FreeForm, ModelUri, Name, NonNegative, Positive
from finetune_api.spec.model import HUB_REVISION

Proportion = Annotated[float, Field(ge=0, lt=1)]
Scheduler = Literal[
    "cosine",
    "linear",
    "constant",
    "constant_with_warmup",
    "cosine_with_restarts",
    "cosine_with_min_lr",
    "cosine_warmup_with_min_lr",
    "polynomial",
    "inverse_sqrt",
    "warmup_stable_decay",
]


class Adapter(SpecPart):
    model_config = ConfigDict(json_schema_extra=rules(HUB_REVISION))

    uri: ModelUri
    """A LoRA adapter for model.uri: on the Hub, in a folder on any store, or another FineTuneJob's (job://name)."""
    revision: Name = "main"
    """A branch, tag or commit on the Hub. It is resolved to a commit once per run."""


class Lora(SpecPart):
    r: Annotated[int, Field(ge=1, le=4096)] = 16
    """The adapter's rank."""
    alpha: Annotated[float, Field(gt=0)] = 32
    """The adapter's output is scaled by alpha / r."""
    dropout: Proportion = 0.0
    """Dropout on the adapter's input."""
    target_modules: Annotated[list[Name], Field(min_length=1, max_length=256)] = ["all-linear"]
    """The layers that get an adapter, such as q_proj. all-linear is the language model's linear layers, less the
    output and the routers. experts is those of a mixture of experts. The output layer, if it is named, trains whole."""
    modules_to_save: Annotated[list[Name], Field(max_length=256)] = []
    """Modules that train whole and are saved in the adapter, such as lm_head."""
    extra_args: FreeForm = {}
    """Any other field of PEFT's LoraConfig, such as use_dora."""
    from_: Adapter | None = Field(None, alias="from")
    """Go on from this adapter, with its tokenizer. It decides the fields above but dropout; any that are set must
    agree with it."""


class EarlyStopping(SpecPart):
    patience: Positive = 3
    """Training ends after this many evaluations in a row with no better loss."""
    min_delta: Annotated[float, Field(ge=0)] = 0.0
    """A loss is better only if it is lower by more than this."""


class Training(SpecPart):
    model_config = ConfigDict(
        json_schema_extra=rules(at_most_one_of("epochs", "maxSteps"), at_most_one_of("warmupRatio", "warmupSteps"))
    )

    epochs: Annotated[float, Field(gt=0, le=10**6)] = 1
    """Passes over the rows; a fraction is fine."""
    max_steps: Positive | None = None
    """Optimizer steps, in place of epochs."""
    global_batch_size: Annotated[int, Field(ge=1, le=2**20)] | None = None
    """Rows per optimizer step over all devices; with packing, sequences; for dpo, pairs; for grpo, completions.
    Unless set, the first multiple of the device count (and of grpo.numGenerations) from 32 up, then fixed for the
    run."""
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    """The peak learning rate. Unless set, 2e-5 for sft and 1e-6 for dpo and grpo; ten times that with lora."""
    scheduler: Scheduler = "cosine"
    """The learning rate's course, as transformers names it."""
    warmup_ratio: Proportion = 0.03
    """The share of the steps over which the learning rate rises. In a run of at most 3 steps, a warm-up of one
    step is left out."""
    warmup_steps: NonNegative | None = None
    """The steps over which the learning rate rises, in place of warmupRatio."""
    optimizer: Name = "adamw"
    """adamw, or any name that transformers knows and the image has the library for."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    """The optimizer's weight decay."""
    max_grad_norm: Annotated[float, Field(ge=0)] = 1.0
    """Gradients are clipped to this norm; 0 turns clipping off."""
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    """The arithmetic. auto: fp32 on a CPU, else bf16 where the device has it, else fp16."""
    seed: NonNegative = 42
    """Decides the order of the rows, the held-out rows, the adapter's first weights and dropout."""
    early_stopping: EarlyStopping | None = None
    """End when the eval loss stops falling, and deliver the weights with the lowest; `earlyStopping: {}` takes the
    defaults."""
    extra_args: FreeForm = {}
    """Any other field of TRL's SFTConfig, DPOConfig or GRPOConfig, except those that a field here owns."""
