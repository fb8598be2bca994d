"""The spec, as TRL's config for its method, and prepare's trials of that config."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import torch
import trl
from datasets import Dataset
from transformers import PrinterCallback, Trainer, get_scheduler
from transformers.training_args import OptimizerNames

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason, did_you_mean, gist
from finetune_api.spec import JobSpec
from finetune_trainer.devices import support_of
from finetune_trainer.methods import method_of
from finetune_trainer.models.extra_args import check_against_dataclass

_NEED_THE_DEVICE = ("tf32", "torch_compile", "torch_compile_backend", "torch_compile_mode", "activation_offloading")
_FOR_ANY_MODEL = {"router_aux_loss_coef": None, "use_liger_kernel": False, "dataloader_pin_memory": False}
_SHORT_RUN_STEPS = 3  # a longer run keeps transformers' schedule, so that its losses are plain TRL's


def warmup_of_a_short_run(spec: JobSpec, total_steps: int) -> int | None:
    """The warm-up steps that replace the spec's: 0 where those would waste a short run, and otherwise None.

    transformers starts a warm-up at a rate of 0, so one of a single step only throws that step away. A number of
    steps that the user has named is kept, unless the run has no other step.
    """
    training = spec.training
    by_ratio = training.warmup_steps is None and math.ceil(total_steps * training.warmup_ratio) == 1
    starts_at_zero = training.scheduler not in ("constant", "cosine_warmup_with_min_lr")
    is_wasted = by_ratio or total_steps == 1
    return 0 if total_steps <= _SHORT_RUN_STEPS and starts_at_zero and is_wasted else None


def trl_config(spec: JobSpec, total_steps: int, scratch: Path, warmup_steps: int | None = None, **layout: Any) -> Any:
    """`warmup_steps` is the run record's. `layout` holds the arguments that follow from the plan and the device."""
    training = spec.training
    warmup_steps = training.warmup_steps if warmup_steps is None else warmup_steps
    adamw = support_of(spec.compute.device).adamw
    return _config_class(spec)(
        **{
            "output_dir": str(scratch),
            "max_steps": total_steps,
            "learning_rate": spec.learning_rate,
            "lr_scheduler_type": training.scheduler,
            "warmup_steps": training.warmup_ratio if warmup_steps is None else warmup_steps,
            "optim": adamw if training.optimizer == "adamw" else training.optimizer,
            "weight_decay": training.weight_decay,
            "max_grad_norm": training.max_grad_norm,
            "seed": training.seed,
            **method_of(spec).trl_arguments(),
            # The step controller logs, evaluates and saves.
            "logging_strategy": "no",
            "save_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
            "logging_nan_inf_filter": False,
            "ddp_find_unused_parameters": False,
            **spec.extra_args,
            **_padding(spec),
            **layout,
        }
    )


def _padding(spec: JobSpec) -> dict[str, None]:
    """On H100 and B200, TRL's "auto" pads rows to multiples of 128 for cuDNN's attention, which is off."""
    return {"pad_to_multiple_of": None} if spec.extra_args.get("pad_to_multiple_of", "auto") == "auto" else {}


def _config_class(spec: JobSpec) -> Any:
    return getattr(trl, spec.method_traits.trl_config)


def config_on_a_cpu(spec: JobSpec, total_steps: int, scratch: Path, **changes: Any) -> Any:
    fields = dataclasses.fields(_config_class(spec))
    on_cpu = {field.name: field.default for field in fields if field.name in _NEED_THE_DEVICE}
    sizes = dict.fromkeys(("per_device_train_batch_size", "per_device_eval_batch_size"), spec.samples_per_row)
    return trl_config(spec, total_steps, scratch, None, **on_cpu, **sizes, use_cpu=True, bf16=False, **changes)


def check_arguments(spec: JobSpec, total_steps: int, scratch: Path) -> None:
    """Builds what training will build, on a CPU and around a model of one weight."""
    kind = _config_class(spec)
    for section, arguments in spec.extra_args_by_section.items():
        check_against_dataclass(section, arguments, kind, f"TRL's {kind.__name__}")
    support_of(spec.compute.device).check_arguments(spec)
    name, known = spec.training.optimizer, ["adamw", *(each.value for each in OptimizerNames)]
    if name not in known:
        hint = did_you_mean(name, known) or " Use adamw."
        raise JobError(Reason.INVALID_SPEC, f"training.optimizer: transformers knows no {name}.{hint}")

    model, subject = torch.nn.Linear(1, 1), "training.extraArgs or compute.extraArgs"
    try:
        config = config_on_a_cpu(spec, total_steps, scratch)
        subject = f"training.optimizer {name}"
        optimizer_class, options = Trainer.get_optimizer_cls_and_kwargs(config, model)
        optimizer = optimizer_class(options.pop("params", model.parameters()), **options)
        subject = f"training.scheduler {spec.training.scheduler} (its options go in extraArgs.lr_scheduler_kwargs)"
        warmup = config.get_warmup_steps(total_steps)
        get_scheduler(config.lr_scheduler_type, optimizer, warmup, total_steps, config.lr_scheduler_kwargs)
    except (ValueError, TypeError, ImportError, RuntimeError, AssertionError) as error:
        raise JobError(Reason.INVALID_SPEC, f"{subject} cannot be used: {gist(error)}") from error


def tiny_model(tokenizer: Any) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM  # slow to import, and few jobs need it

    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))


def try_trainer(
    spec: JobSpec, tokenizer: Any, scratch: Path, *, row: Json, config: Json, fields: str, **arguments: Any
) -> None:
    """Runs the method's TRL trainer once, on a CPU around a tiny model. An error blames those `fields` of the spec."""
    rows = Dataset.from_list([row])
    try:
        settings = config_on_a_cpu(spec, 1, scratch, **_FOR_ANY_MODEL, **config)
        theirs = getattr(trl, spec.method_traits.trl_config.replace("Config", "Trainer"))(
            tiny_model(tokenizer), args=settings, train_dataset=rows, processing_class=tokenizer, **arguments
        )
        theirs.remove_callback(PrinterCallback)
        theirs.evaluate(rows)
    except (ValueError, TypeError, ImportError, RuntimeError) as error:
        message = f"{fields} cannot be used with method {spec.method}: {gist(error)}"
        raise JobError(Reason.INVALID_SPEC, message) from error
