"""Which of a model's weights get an adapter."""

import re
from collections.abc import Iterable
from typing import Any

import torch
from peft import LoraConfig
from peft.utils.transformers_weight_conversion import (
    convert_peft_adapter_state_dict_for_transformers,
    convert_peft_config_for_transformers,
)
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from finetune_api.reasons import JobError, Reason, did_you_mean
from finetune_api.spec.tuning import Lora
from finetune_trainer.models.structure import fused_experts_of, is_within, routers_of, towers_of, unfit_for_adapters

ALL_LINEAR, EXPERTS = "all-linear", "experts"
_LINEAR = (torch.nn.Linear, Conv1D)


def target_language_model(config: LoraConfig, lora: Lora, model: PreTrainedModel) -> None:
    """Replaces PEFT's reading of the targets, which reaches towers and routers and has no word for experts."""
    names, towers = set(lora.target_modules) - {ALL_LINEAR, EXPERTS}, towers_of(model)
    parameters = set(config.target_parameters or [])
    experts = {".".join(path.split(".")[-2:]) for path in fused_experts_of(model) if not is_within(path, towers)}
    linear = [path for path in _paths(model, _LINEAR) if not is_within(path, towers)]
    left_out = towers
    if ALL_LINEAR in lora.target_modules:
        unfit = routers_of(model) + unfit_for_adapters(model) + _lost_on_loading(model, linear)
        unfit = [path for path in unfit if not matches(names, path)]
        left_out = towers + unfit
        names |= _leaves(path for path in linear if not is_within(path, left_out))
        parameters |= _experts_that_peft_counts_as_linear(config, model)
    if EXPERTS in lora.target_modules:
        parameters |= {each for each in experts if not matches(parameters, each)}
    config.target_modules, config.target_parameters = names or None, sorted(parameters) or None

    reached = [path for path, _ in model.named_modules() if matches(names, path)]
    if excluded := [parent for parent in left_out if any(is_within(path, [parent]) for path in reached)]:
        config.exclude_modules = _exclusion_pattern(excluded, config.exclude_modules)


def check_targets(lora: Lora, model: PreTrainedModel) -> None:
    """Refuses a target that matches nothing. PEFT is content if any one does, and would not train a misspelt one."""
    paths, towers = _paths(model, (*_LINEAR, torch.nn.Embedding)), towers_of(model)
    for_text = [path for path in paths if not is_within(path, towers)]
    words = [ALL_LINEAR, EXPERTS] if fused_experts_of(model) else [ALL_LINEAR]
    valid = [*sorted(_leaves(for_text)), *words]
    # A tower's layer may be named beside others, as in recipes that are written for images too.
    reaches_text = any(matches(lora.target_modules, path) for path in [*for_text, *words])
    targets = [name for name in lora.target_modules if not names_only_the_head(name, model)]
    if not targets:
        head = lora.target_modules[0]
        raise JobError(
            Reason.INVALID_SPEC,
            f"lora.targetModules: {head} is the output layer, which trains whole and takes no adapter. Name other "
            f"layers beside it, or remove targetModules and set `modulesToSave: [{head}]`.",
        )
    for target in targets:
        if target not in words and not any(matches([target], path) for path in (paths if reaches_text else for_text)):
            raise JobError(
                Reason.INVALID_SPEC,
                f"lora.targetModules: {target} is no layer of this language model that can take an adapter."
                f"{did_you_mean(target, valid)} Valid: {', '.join(valid)}.",
            )


def names_only_the_head(name: str, model: PreTrainedModel) -> bool:
    return [module for path, module in model.named_modules() if matches([name], path)] == [
        model.get_output_embeddings()
    ]


def matches(names: Iterable[str], path: str) -> bool:
    """Whether one of the names is the end of the path, which is how PEFT matches them."""
    return any(path == name or path.endswith(f".{name}") for name in names)


def _paths(model: PreTrainedModel, kinds: tuple[type, ...]) -> list[str]:
    output = model.get_output_embeddings()
    return [path for path, module in model.named_modules() if isinstance(module, kinds) and module is not output]


def _leaves(paths: Iterable[str]) -> set[str]:
    """The last part of each path. A layer in a list keeps the list's name, since a number would match blocks."""
    return {re.sub(r".*?([^.]*[^.\d][^.]*(\.\d+)*)$", r"\1", path) for path in paths}


def _lost_on_loading(model: PreTrainedModel, paths: list[str]) -> list[str]:
    """The paths whose adapters PEFT would drop on loading, since it renames keys as if they were the base model's."""
    keys = {path: f"base_model.model.{path}.lora_A.weight" for path in paths}
    saved = {key: torch.empty(0) for key in keys.values()}
    loaded = convert_peft_adapter_state_dict_for_transformers(model, LoraConfig(), saved, "default")
    lost = [path for path, key in keys.items() if key not in loaded]
    return lost if len(lost) < len(paths) else []  # then the trial step refuses it


def _experts_that_peft_counts_as_linear(config: LoraConfig, model: PreTrainedModel) -> set[str]:
    """The experts that were linear layers in transformers 4. PEFT doubles the rank of two that are fused."""
    theirs = LoraConfig(r=config.r, lora_alpha=config.lora_alpha, target_modules=ALL_LINEAR)
    convert_peft_config_for_transformers(theirs, model, None)
    config.rank_pattern = (config.rank_pattern or {}) | theirs.rank_pattern
    config.alpha_pattern = (config.alpha_pattern or {}) | theirs.alpha_pattern
    experts = fused_experts_of(model)
    return {name for name in theirs.target_parameters or [] if any(matches([name], path) for path in experts)}


def _exclusion_pattern(parents: list[str], users: Any) -> str:
    """One pattern for all that is under those paths, in any layer, and for the user's own exclude_modules."""
    patterns = {re.sub(r"\\\.\d+(?=\\\.|$)", r"\\.\\d+", re.escape(parent)) + r"(\..*)?" for parent in parents}
    patterns |= {users} if isinstance(users, str) else {rf"(.*\.)?{re.escape(name)}" for name in users or []}
    return "|".join(f"(?:{each})" for each in sorted(patterns))
