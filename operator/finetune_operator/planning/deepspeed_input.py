"""The user's own DeepSpeed settings: read, checked against the spec, and boiled down to what the plan must keep."""

import copy
import json
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.spec.compute import Offload
from finetune_api.spec.fields import MAX_DEPTH, too_deep
from finetune_api.status.facts import Facts

_SECTIONS = (
    "zero_optimization",
    "zero_optimization.offload_optimizer",
    "zero_optimization.offload_param",
    "optimizer",
    "optimizer.params",
    "scheduler",
    "scheduler.params",
    "bf16",
    "fp16",
)
# The plan takes these over, or they must agree with `training`.
_KEPT_AT_EVERY_STAGE = (
    "train_batch_size",
    "train_micro_batch_size_per_gpu",
    "gradient_accumulation_steps",
    "gradient_clipping",
    "optimizer",
    "scheduler",
    "bf16.enabled",
    "fp16.enabled",
    "zero_optimization.stage",
    "zero_optimization.offload_optimizer.device",
    "zero_optimization.offload_param.device",
)
_SCHEDULERS = {"WarmupLR": "constant_with_warmup", "WarmupDecayLR": "linear", "WarmupCosineLR": "cosine"}


@dataclass(frozen=True)
class DeepSpeedOverrides:
    """What the user fixed, in the spec's fields or in DeepSpeed's own words."""

    stage: int | None
    offload: Offload | None
    micro_batch_size: int | None
    config: Json

    @property
    def lowest_stage(self) -> int:
        if self.stage is not None:
            return self.stage
        return {"optimizer": 2, "all": 3}.get(self.offload or "none", 1 if self.config else 0)


def overrides_for(spec: JobSpec, file_text: str | None, facts: Facts) -> DeepSpeedOverrides:
    """For a run that is prepared, whose settings they must agree with, also where prepare chose those."""
    return read_overrides(facts.applied_to(spec), file_text, facts.global_batch_size)


def read_overrides(spec: JobSpec, file_text: str | None, global_batch_size: int | None) -> DeepSpeedOverrides:
    """`file_text` is the content of deepspeed.configMapRef. The batch size may be unknown until prepare has run."""
    config = merged(_parse_file(spec, file_text), spec.deepspeed.config)
    for section in _SECTIONS:
        if not isinstance(value := _lookup(config, section), dict | None):
            raise _refusal(section, value, "it must be a mapping")
    _check_owned_keys(spec, config, global_batch_size)

    stage = _agreed(config, "zero_optimization.stage", "deepspeed.stage", spec.deepspeed.stage)
    if stage is not None and (type(stage) is not int or not 0 <= stage <= 3):
        raise _refusal("zero_optimization.stage", stage, "it must be 0, 1, 2 or 3")
    overrides = DeepSpeedOverrides(
        stage, _offload(spec, config), _micro_batch_size(spec, config, global_batch_size), config
    )
    if (overrides.offload == "all" and overrides.lowest_stage < 3) or (overrides.offload == "optimizer" and stage == 0):
        raise _refusal("zero_optimization.stage", stage, f"offload {overrides.offload} needs a higher one")
    if stage == 0 and (unused := _settings_for_deepspeed(config)):
        raise _refusal(
            unused[0],
            _lookup(config, unused[0]),
            "stage 0 is plain DDP, which runs without DeepSpeed and would ignore it. Remove those settings, or choose "
            "a stage from 1 up",
        )
    if overrides.lowest_stage == 3 and spec.model.quantization == "8bit":
        raise _refusal(
            "zero_optimization.stage", 3, "ZeRO-3 cannot split the weights of model.quantization 8bit. Use 2"
        )
    return overrides


def merged(base: Json, over: Json) -> Json:
    result = copy.deepcopy(base)
    for key, value in over.items():
        both_mappings = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both_mappings else copy.deepcopy(value)
    return result


def _settings_for_deepspeed(config: Json, prefix: str = "") -> list[str]:
    """The dotted keys that have an effect only where DeepSpeed runs."""
    keys = []
    for name, value in config.items():
        if (key := prefix + name) not in _KEPT_AT_EVERY_STAGE and value != "auto":
            keys += _settings_for_deepspeed(value, f"{key}.") if isinstance(value, dict) else [key]
    return keys


def _parse_file(spec: JobSpec, text: str | None) -> Json:
    reference = spec.deepspeed.config_map_ref
    if reference is None or text is None:
        return {}
    try:
        config = from_json(text.lstrip("\ufeff"))
    except ValueError as error:
        problem = str(error)
    else:
        if not isinstance(config, dict):
            problem = "it holds no mapping"
        elif too_deep(config) is not None:
            problem = f"it nests more than {MAX_DEPTH} deep"
        else:
            return config
    raise JobError(
        Reason.INVALID_SPEC,
        f"deepspeed.configMapRef: {reference.name}/{reference.key} is no DeepSpeed JSON file: {problem}. "
        "Mend the file, then edit the job to try again.",
    )


def _check_owned_keys(spec: JobSpec, config: Json, global_batch_size: int | None) -> None:
    training = spec.training
    extra = training.extra_args
    betas = [extra.get("adam_beta1", 0.9), extra.get("adam_beta2", 0.999)]
    owned: dict[str, tuple[str, object]] = {
        "gradient_clipping": ("training.maxGradNorm", training.max_grad_norm),
        "optimizer.params.lr": ("training.learningRate", spec.learning_rate),
        "optimizer.params.weight_decay": ("training.weightDecay", training.weight_decay),
        "optimizer.params.betas": ("training.extraArgs.adam_beta1 and adam_beta2", betas),
        "optimizer.params.eps": ("training.extraArgs.adam_epsilon", extra.get("adam_epsilon", 1e-8)),
        "scheduler.params.warmup_max_lr": ("training.learningRate", spec.learning_rate),
        "scheduler.params.warmup_min_lr": ("the rate at which warm-up starts", 0),
        "scheduler.params.warmup_num_steps": ("training.warmupSteps", training.warmup_steps),
        "scheduler.params.total_num_steps": ("training.maxSteps", training.max_steps),
    }
    if global_batch_size:
        owned["train_batch_size"] = ("training.globalBatchSize", global_batch_size)
    for key, (field, ours) in owned.items():
        if (theirs := _lookup(config, key)) not in (None, ours):
            raise _disagreement(key, theirs, field, ours)

    precision = spec.expected_precision
    for kind in ("bf16", "fp16"):
        if (enabled := _lookup(config, f"{kind}.enabled")) not in (None, precision == kind):
            raise _disagreement(f"{kind}.enabled", enabled, "training.precision", precision)

    optimizer, scheduler = _lookup(config, "optimizer.type"), _lookup(config, "scheduler.type")
    if optimizer and not (str(optimizer).lower() in ("adam", "adamw") and training.optimizer.startswith("adamw")):
        raise _refusal("optimizer.type", optimizer, "training.optimizer chooses the optimizer. Remove that section")
    if scheduler and _SCHEDULERS.get(str(scheduler)) != training.scheduler:
        equal = f", or set it to {_SCHEDULERS[scheduler]}" if str(scheduler) in _SCHEDULERS else ""
        raise _refusal(
            "scheduler.type", scheduler, f"training.scheduler is {training.scheduler}. Remove that section{equal}"
        )


def _offload(spec: JobSpec, config: Json) -> Offload | None:
    devices = {}
    for part in ("optimizer", "param"):
        key = f"zero_optimization.offload_{part}.device"
        if (device := _lookup(config, key)) not in (None, "none", "cpu"):
            raise _refusal(key, device, "only cpu and none are supported")
        devices[part] = device
    if not any(devices.values()):
        return spec.deepspeed.offload
    theirs: Offload = "all" if devices["param"] == "cpu" else "optimizer" if devices["optimizer"] == "cpu" else "none"
    if spec.deepspeed.offload not in (None, theirs):
        raise _disagreement("offload", theirs, "deepspeed.offload", spec.deepspeed.offload)
    return theirs


def _micro_batch_size(spec: JobSpec, config: Json, global_batch_size: int | None) -> int | None:
    for key in ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps"):
        if (value := _lookup(config, key)) is not None and (type(value) is not int or value < 1):
            raise _refusal(key, value, 'it must be "auto" or a whole number from 1 up')
    size: int | None = _agreed(
        config, "train_micro_batch_size_per_gpu", "compute.microBatchSize", spec.compute.micro_batch_size
    )
    if global_batch_size and (accumulation := _lookup(config, "gradient_accumulation_steps")):
        rows_per_device = -(-global_batch_size // spec.compute.devices)
        size = size or -(-rows_per_device // accumulation)
        if -(-rows_per_device // size) != accumulation:
            raise _refusal(
                "gradient_accumulation_steps",
                accumulation,
                f"training.globalBatchSize {global_batch_size} on {spec.compute.devices} devices at {size} rows each "
                f'needs {-(-rows_per_device // size)}. Write "auto" there',
            )
    return size


def _agreed(config: Json, key: str, field: str, ours: Any) -> Any:
    theirs = _lookup(config, key)
    if None not in (theirs, ours) and theirs != ours:
        raise _disagreement(key, theirs, field, ours)
    return ours if theirs is None else theirs


def _lookup(config: Json, key: str) -> Any:
    """The value at a dotted key; None if it is absent or "auto"."""
    value: Any = config
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return None if value == "auto" else value


def _disagreement(key: str, theirs: object, field: str, ours: object) -> JobError:
    shown = "not set" if ours is None else ours
    return _refusal(key, theirs, f'{field} is {shown}. Write "auto" in the DeepSpeed settings, or make them agree')


def _refusal(key: str, value: object, but: str) -> JobError:
    return JobError(
        Reason.INVALID_SPEC, f"deepspeed.config or configMapRef: {key} is {json.dumps(value)[:100]}, but {but}."
    )
