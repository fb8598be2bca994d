"""Checks the adapter that lora.from names, and loads its config and its weights."""

import json
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from finetune_api.reasons import JobError, Reason, gist
from finetune_api.spec.extra_args import unusable_lora_argument
from finetune_api.spec.tuning import Lora
from finetune_trainer.models.adapters.first_adapter_files import FIELD
from finetune_trainer.models.adapters.targets import ALL_LINEAR, EXPERTS
from finetune_trainer.models.adapters.token_rows import ROWS_SUFFIX
from finetune_trainer.models.loading.model import Gathered
from finetune_trainer.run.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS

_SCALING = ("use_rslora", "rank_pattern", "alpha_pattern")


def config_of(lora: Lora, folder: Path) -> LoraConfig:
    try:
        if (kind := json.loads((folder / ADAPTER_CONFIG).read_bytes())["peft_type"]) != "LORA":
            raise ValueError(f"its peft_type is {kind}")
        config = LoraConfig.from_pretrained(str(folder))
    except (ValueError, TypeError, KeyError) as error:
        raise _unfit(lora, f"is no LoRA adapter that PEFT can read: {gist(error, 200)}. Name another.") from error
    plain = LoraConfig()
    config.task_type, config.inference_mode, config.lora_dropout = "CAUSAL_LM", False, lora.dropout
    config.revision = None  # of the model that it was trained on, which delivery names anew
    for name, value in vars(config).items():
        is_set = value != getattr(plain, name, value) and name != "trainable_token_indices"  # as our own runs set it
        if is_set and (problem := unusable_lora_argument(name, value)):
            raise _unfit(lora, f"has {name} set, but {problem}. Merge it into its model, and name that in model.uri.")
    _check_agreement(lora, config)
    return config


def check_weights(lora: Lora, folder: Path, adapted: Any) -> None:
    """Refuses an adapter that does not fit the model. PEFT would skip extra and missing weights in silence."""
    wanted = {
        name: list(each.shape) for name, each in get_peft_model_state_dict(adapted, save_embedding_layers=False).items()
    }
    try:
        with safe_open(folder / ADAPTER_WEIGHTS, framework="pt") as file:
            found = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise _unfit(lora, f"has a damaged {ADAPTER_WEIGHTS}: {error}. Copy it again.") from error
    for name in sorted(wanted.keys() | found.keys()):
        has_room = name.endswith(ROWS_SUFFIX) and name in wanted and found.get(name, [0])[0] < wanted[name][0]
        if wanted.get(name) != found.get(name) and not has_room:
            raise _unfit(
                lora,
                f"does not fit model.uri: its {name} is {found.get(name, 'absent')}, where the model takes "
                f"{wanted.get(name, 'none')}. Name the model that it was trained on.",
            )


def load_weights(adapted: Any, folder: Path, gathered: Gathered) -> None:
    with gathered([each for each in adapted.parameters() if each.requires_grad]), torch.no_grad():
        saved = load_file(folder / ADAPTER_WEIGHTS)
        for name, weight in adapted.named_parameters():
            if (key := name.removesuffix(".default")).endswith(ROWS_SUFFIX):  # this run may train further tokens
                rows = saved.get(key, weight[:0]).to(weight)
                saved[key] = torch.cat([rows, weight[len(rows) :]])
        set_peft_model_state_dict(adapted, saved)


def _check_agreement(lora: Lora, config: LoraConfig) -> None:
    written = lora.as_written()
    theirs = {"r": config.r, "alpha": config.lora_alpha}
    asked = [(name, written[name], value) for name, value in theirs.items() if name in written]
    extra = dict(lora.extra_args)
    if not any(getattr(config, name) for name in _SCALING) and any(map(extra.get, _SCALING)):
        # Delivery has worked these into r and alpha, so the manifest that made the adapter still agrees with it.
        asked, extra = [], {name: value for name, value in extra.items() if name not in _SCALING}
    asked += [(f"extraArgs.{name}", value, getattr(config, name, None)) for name, value in extra.items()]
    tied = ["lm_head"] if config.ensure_weight_tying else []  # PEFT lists only the input's side of that weight
    whole = {*(config.modules_to_save or []), *tied}
    if ALL_LINEAR not in lora.target_modules:  # which PEFT saves as the layers' names
        experts = [EXPERTS] if EXPERTS in lora.target_modules and config.target_parameters else []
        adapted = sorted(_last_parts(config.target_modules) + experts)
        named = [name for name in _last_parts(lora.target_modules) if name in adapted or name not in whole]
        asked.append(("targetModules", named, adapted))
    if not set(lora.modules_to_save) <= whole:
        asked.append(("modulesToSave", lora.modules_to_save, config.modules_to_save))
    for name, ours, value in asked:
        if ours != value:
            raise JobError(
                Reason.INVALID_SPEC,
                f"lora.{name} is {json.dumps(ours)}, but the adapter in lora.from has "
                f"{json.dumps(value, default=sorted)[:200]}. Remove lora.{name}.",
            )


def _last_parts(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else sorted({name.rpartition(".")[2] for name in names or []})


def _unfit(lora: Lora, problem: str) -> JobError:
    assert lora.from_
    return JobError(Reason.INVALID_MODEL, f"{FIELD}: {lora.from_.uri} {problem}")
