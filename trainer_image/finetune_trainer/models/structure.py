"""Finds a model's parts: its language model, layers, towers (encoders of images and sound), routers and experts."""

import re
from typing import Any

import torch

_ROUTER_NAMES = ("router", "gate", "shared_expert_gate")
_UNFIT_CLASSES = ("GroupedLinear", "AltUp")  # the second is Gemma 3n's


def without_peft(model: Any) -> Any:
    """The transformers model inside PEFT's wrapper, whose layers still have their adapters."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def language_model_of(model: Any) -> torch.nn.Module:
    """The part that reads text, which is the whole model unless it also takes images or sound."""
    config = getattr(model, "config", None)
    return model if config is None or config.get_text_config() is config else model.get_decoder()


def towers_of(model: Any) -> list[str]:
    """The paths of the modules that text never passes: encoders of images and sound, and their projectors."""
    for_text = {language_model_of(model), model.get_input_embeddings(), model.get_output_embeddings()}

    def outside_text_path(path: str, module: torch.nn.Module) -> list[str]:
        if module in for_text:
            return []
        if for_text.isdisjoint(module.modules()):
            return [path] if any(True for _ in module.parameters()) else []
        children = ((f"{path}.{name}".lstrip("."), child) for name, child in module.named_children())
        return [found for child in children for found in outside_text_path(*child)]

    return outside_text_path("", model)


def routers_of(model: torch.nn.Module) -> list[str]:
    """The paths of the modules that choose and weigh the experts."""
    return [
        f"{path}.{name}"
        for path, module in model.named_modules()
        if hasattr(module, "experts")
        for name, _ in module.named_children()
        if name in _ROUTER_NAMES
    ]


def fused_experts_of(model: torch.nn.Module) -> list[str]:
    """The paths of the weights that each hold one linear map of all of a layer's experts."""
    return [path for path, weight in model.named_parameters() if ".experts." in path and len(full_shape(weight)) == 3]


def unfit_for_adapters(model: torch.nn.Module) -> list[str]:
    """The paths of modules that are several maps in one, or whose weights are read directly, past any adapter."""
    by_class = [path for path, module in model.named_modules() if type(module).__name__.endswith(_UNFIT_CLASSES)]
    return by_class + [  # those that Mamba's kernels read
        f"{path}.{name}"
        for path, module in model.named_modules()
        if hasattr(module, "A_log") and hasattr(module, "D")
        for name in ("out_proj", "x_proj", "dt_proj")
        if hasattr(module, name)
    ]


def is_within(path: str, parents: list[str]) -> bool:
    return any(f"{path}.".startswith(f"{parent}.") for parent in parents)


def layers_of(model: torch.nn.Module) -> torch.nn.ModuleList:
    """The decoder's repeated blocks: the list of modules that holds the most parameters."""
    lists = [module for module in language_model_of(model).modules() if isinstance(module, torch.nn.ModuleList)]
    return max(lists, key=count_parameters, default=torch.nn.ModuleList())


def layer_prefix(name: str) -> str:
    """The start of a weight's name up to its layer's number, or "" outside the numbered layers."""
    layer = re.match(r".*?\.\d+\.", name)
    return layer[0] if layer else ""


def count_parameters(module: torch.nn.Module) -> int:
    return sum(map(size_of, module.parameters()))


def full_shape(weight: Any) -> torch.Size:
    """The whole weight's shape, though ZeRO-3 holds only a flat slice of it."""
    return getattr(weight, "ds_shape", weight.shape)


def size_of(weight: Any) -> int:
    """The number of values in the whole weight, though ZeRO-3 holds only a slice of it."""
    return int(getattr(weight, "ds_numel", weight.numel()))


def trained_weights(model: torch.nn.Module) -> dict[str, Any]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
