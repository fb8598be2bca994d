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
    """Where the adapter is: on the Hugging Face Hub (hf://org/name), in a folder, or the result of another FineTuneJob
    (job://name). It must be a LoRA adapter for model.uri."""
    revision: Name = "main"
    """A branch, tag or commit on the Hugging Face Hub. A run keeps the commit that it began with."""


class Lora(SpecPart):
    """The adapter that trains in place of the model's weights."""

    r: Annotated[int, Field(ge=1, le=4096)] = 16
    """The adapter's rank. A higher one can learn more, and takes more memory."""
    alpha: Annotated[float, Field(gt=0)] = 32
    """The adapter's output is scaled by alpha / r."""
    dropout: Proportion = 0.0
    """The probability of dropout on the adapter's input."""
    target_modules: Annotated[list[Name], Field(min_length=1, max_length=256)] = ["all-linear"]
    """The layers that get an adapter, such as q_proj. all-linear means the language model's linear layers, except the
    output layer and any routers. experts means the experts of a mixture-of-experts model. If the output layer is named,
    it is trained in full."""
    modules_to_save: Annotated[list[Name], Field(max_length=256)] = []
    """Modules that are trained in full and saved with the adapter, such as lm_head."""
    extra_args: FreeForm = {}
    """Any other field of PEFT's LoraConfig, such as use_dora."""
    from_: Adapter | None = Field(None, alias="from")
    """Continue training this existing adapter, with its tokenizer. It decides all of lora's other fields except
    dropout; any that are set must agree with it."""


class EarlyStopping(SpecPart):
    """When an eval loss that no longer falls ends the run."""

    patience: Positive = 3
    """Training ends after this many evaluations in a row with no better eval loss."""
    min_delta: Annotated[float, Field(ge=0)] = 0.0
    """An eval loss counts as better only if it is lower than the best so far by more than this."""


class Training(SpecPart):
    """The run's length, its batch and its optimizer, all of which decide the result."""

    model_config = ConfigDict(
        json_schema_extra=rules(at_most_one_of("epochs", "maxSteps"), at_most_one_of("warmupRatio", "warmupSteps"))
    )

    epochs: Annotated[float, Field(gt=0, le=10**6)] | None = None
    """How many passes to make over the training rows. It may be a fraction, such as 0.5. Unless set, 1. For sft on a
    small data set, if maxSteps and globalBatchSize are unset too, the epochs and the batch follow from the rows."""
    max_steps: Positive | None = None
    """Train for this many optimizer steps, in place of epochs."""
    global_batch_size: Annotated[int, Field(ge=1, le=2**20)] | None = None
    """The rows in each optimizer step, over all devices. With packing it counts sequences; for dpo, pairs; for grpo,
    completions. Unless set, 32, rounded up to a multiple of the device count (and of grpo.numGenerations); see epochs
    for small data sets. A run keeps the size that it began with."""
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    """The peak learning rate. Unless set, 2e-5 for sft and distill, else 1e-6; ten times that with lora. Where the
    epochs follow from a small data set, lora's rate is raised to suit the short run."""
    scheduler: Scheduler = "cosine"
    """How the learning rate changes over the run, by transformers' name for the schedule."""
    warmup_ratio: Proportion = 0.03
    """The fraction of the steps over which the learning rate rises to its peak. In a run of at most 3 steps, a warm-up
    of a single step is skipped, since its learning rate would be 0."""
    warmup_steps: NonNegative | None = None
    """The number of steps over which the learning rate rises to its peak, in place of warmupRatio."""
    optimizer: Name = "adamw"
    """The optimizer: adamw, or any other that transformers knows, such as adafactor, if the image has its library."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    """The optimizer's weight decay."""
    max_grad_norm: Annotated[float, Field(ge=0)] = 1.0
    """Gradients are clipped to this norm; 0 turns clipping off."""
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    """The floating-point format to compute in. auto: fp32 on a CPU, else bf16 where the device has it, else fp16."""
    seed: NonNegative = 42
    """The random seed. It decides the order of the rows, the held-out rows, the adapter's initial weights and
    dropout."""
    early_stopping: EarlyStopping | None = None
    """Stop when the loss on dataset.eval no longer falls, and make the weights with the lowest loss the result;
    `earlyStopping: {}` takes the defaults."""
    extra_args: FreeForm = {}
    """Further arguments of the method's config in TRL, such as adam_beta2. One that this spec has a field
    for is refused."""
