"""spec.training, from the arguments of transformers' Trainer, which every one of the tools passes on."""

from typing import get_args

from finetune_api.spec.tuning import Scheduler
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.settings import Settings, quoted

_ADAMW = "adamw adamw_hf adamw_torch adamw_torch_fused adamw_torch_xla adamw_torch_npu_fused adamw_apex_fused"
# These need only torch or bitsandbytes, which the images have.
_IN_THE_IMAGE = """
    adafactor adagrad adamw_8bit adamw_bnb_8bit ademamix ademamix_8bit lion_32bit lion_8bit paged_adamw_32bit
    paged_adamw_8bit paged_ademamix_32bit paged_ademamix_8bit paged_lion_32bit paged_lion_8bit rmsprop rmsprop_bnb
    rmsprop_bnb_32bit rmsprop_bnb_8bit sgd
"""
_TORCHAO = "adamw_torch_4bit adamw_torch_8bit ao_adamw_4bit ao_adamw_8bit ao_adamw_fp8"


def convert_trainer_arguments(draft: Draft, settings: Settings, *, learning_rate: float, batch_size: int = 8) -> None:
    """With transformers' defaults, which TRL and LLaMA-Factory keep."""
    put_length(draft, settings, "num_train_epochs", default=3)
    names = ("per_device_train_batch_size", "per_gpu_train_batch_size")
    per_device = settings.count(*names, default=batch_size)
    put_batch_size(draft, settings.path(*names), per_device, settings.count("gradient_accumulation_steps"))
    draft.put("training.learningRate", settings.number("learning_rate", default=learning_rate))
    put_scheduler(draft, settings, "lr_scheduler_type", default="linear")
    put_warmup(draft, settings, default=0)
    put_optimizer(draft, settings, "optim")
    put_optimizer_options(draft, settings)


def put_length(draft: Draft, settings: Settings, epochs_name: str, default: float) -> None:
    steps, epochs = settings.integer("max_steps", minimum=-1), settings.number(epochs_name, default=default, minimum=-1)
    if steps is None or steps <= 0:
        draft.put("training.epochs", epochs, epochs_name)
        return
    draft.put("training.maxSteps", steps)
    if settings.has(epochs_name):
        draft.note(Kind.LEFT_OUT, epochs_name, "max_steps overrides it, there as here")


def put_batch_size(draft: Draft, setting: str, per_device: int, accumulation: int, devices_per_row: int = 1) -> None:
    devices = max(1, draft.devices // devices_per_row)
    total = per_device * accumulation * devices
    draft.put("training.globalBatchSize", total, setting)
    text = f"globalBatchSize is {total}: {per_device} a device x {accumulation} accumulated x {devices} device(s)"
    draft.note(Kind.CHECK, setting, text + (". If it ran on more, pass --devices" if draft.devices == 1 else ""))


def put_scheduler(draft: Draft, settings: Settings, name: str, default: str) -> None:
    scheduler = settings.word(name) or default
    options = settings.mapping("lr_scheduler_kwargs")
    if scheduler not in get_args(Scheduler):
        draft.note(Kind.MISSING, name, f"this release has no scheduler {quoted(scheduler)}, so the job uses cosine")
        scheduler, options = "cosine", {}
    draft.put("training.scheduler", scheduler)
    draft.put("training.extraArgs.lr_scheduler_kwargs", options or None, "lr_scheduler_kwargs")


def put_warmup(draft: Draft, settings: Settings, default: float) -> None:
    """warmup_steps below 1 is today's way to write a ratio."""
    steps, ratio = settings.number("warmup_steps"), settings.number("warmup_ratio")
    if steps and ratio:
        draft.note(Kind.LEFT_OUT, "warmup_ratio", "warmup_steps overrides it, there as here")
    if steps and steps >= 1:
        draft.put("training.warmupSteps", int(steps))
    else:
        unset = steps is None and ratio is None
        draft.put("training.warmupRatio", default if unset else steps or ratio or 0, "warmup_ratio")


def put_optimizer(draft: Draft, settings: Settings, name: str) -> None:
    optimizer = settings.word(name) or "adamw"
    if optimizer in _IN_THE_IMAGE.split():
        draft.put("training.optimizer", optimizer)
    elif optimizer in _TORCHAO.split():
        draft.put("training.optimizer", "adamw_bnb_8bit")
        draft.note(Kind.DIFFERS, name, f"{optimizer} needs torchao, so the job uses bitsandbytes' 8-bit AdamW")
    elif optimizer not in _ADAMW.split():
        draft.note(Kind.MISSING, name, f"the image has no optimizer {quoted(optimizer)}, so the job uses AdamW")


def put_optimizer_options(draft: Draft, settings: Settings) -> None:
    draft.put("training.weightDecay", settings.number("weight_decay"))
    draft.put("training.maxGradNorm", settings.number("max_grad_norm"))
    draft.put("training.seed", settings.integer("seed"), "seed")
    put_extra_args(
        draft, settings, numbers="adam_beta1 adam_beta2 adam_epsilon label_smoothing_factor neftune_noise_alpha"
    )
    if isinstance(settings.peek("optim_args"), dict):
        options = ",".join(f"{name}={value}" for name, value in settings.mapping("optim_args").items())
        draft.put("training.extraArgs.optim_args", options or None, "optim_args")
    else:
        put_extra_args(draft, settings, words="optim_args")


def put_extra_args(draft: Draft, settings: Settings, numbers: str = "", flags: str = "", words: str = "") -> None:
    """Settings that TRL knows by the same names, listed by their type."""
    for names, read in ((numbers, settings.number), (flags, settings.flag), (words, settings.word)):
        for name in names.split():
            draft.put(f"training.extraArgs.{name}", read(name), settings.path(name))


def put_kto(draft: Draft, settings: Settings, beta: str, good_weight: str, bad_weight: str) -> None:
    """The arguments are the other tool's names. Its weights are 1 unless set, where the job would balance them."""
    draft.put("kto.beta", settings.number(beta, default=0.1), beta)
    for ours, theirs in (("desirable_weight", good_weight), ("undesirable_weight", bad_weight)):
        draft.put(f"training.extraArgs.{ours}", settings.number(theirs, default=1.0), theirs)
    draft.note(Kind.DIFFERS, "kto", "the KL term is taken over each step here, and there over each micro batch")


def put_router_loss(draft: Draft, setting: str, weight: float | None) -> None:
    """Unless it is set, the job gives a mixture of experts the balancing loss of its config. Only TRL does so too."""
    draft.put("training.extraArgs.router_aux_loss_coef", weight or 0, setting)


def put_precision(draft: Draft, *, bf16: bool | None, fp16: bool | None) -> None:
    """With `bf16` None the device decides, as it does here."""
    if bf16 or fp16:
        draft.put("training.precision", "bf16" if bf16 else "fp16")
    elif bf16 is not None:
        draft.put("training.precision", "fp32")
