"""A copy of a model with one layer of each kind. It shares the model's weights, so it takes next to no memory."""

import copy
from typing import Any

import torch

from finetune_trainer.models.structure import language_model_of, layers_of

_MOST_KINDS = 6  # where a constant depends on the depth, every layer is a kind of its own
_ADAPTER_SPREAD = 0.05  # with which an adapter adds about as much as its layer does


def layer_signature(layer: torch.nn.Module) -> str:
    """A text that is the same for layers which differ only in their weights' values and their index."""
    return repr([(type(module).__name__, _settings_of(module)) for module in layer.modules()])


def weights_of_reduced_copy(model: Any) -> list[Any]:
    """The weights that must be gathered while a reduced copy is made and run."""
    layers, text = layers_of(model), language_model_of(model)
    unused = set(layers.parameters()) - {
        weight for index in _first_of_each_kind(layers) for weight in layers[index].parameters()
    }
    weights = dict.fromkeys([*text.parameters(), *model.get_output_embeddings().parameters()])
    return [weight for weight in weights if weight not in unused]


def reduced_copy(model: Any, device: str, cast: torch.dtype | None) -> Any:
    """Makes the copy. `cast` is the type for its trained weights, where the engine will hold them in that."""
    layers, generator = layers_of(model), torch.Generator().manual_seed(0)
    used, indices = set(weights_of_reduced_copy(model)), _first_of_each_kind(layers)
    copies: dict[int, Any] = {id(each): each.to(device, copy=True) for each in model.buffers()}
    for name, weight in model.named_parameters():
        copies[id(weight)] = weight
        if weight in used and not _is_quantized(weight):
            values = weight.data
            if "lora_B" in name:  # it starts at zero, where a wrong adapter would look right
                values = torch.randn(values.shape, generator=generator).to(values.dtype) * _ADAPTER_SPREAD
            values = values.to(device, cast if weight.requires_grad else None)
            copies[id(weight)] = torch.nn.Parameter(values, weight.requires_grad)
            if hasattr(weight, "ds_status"):  # under ZeRO-3, TRL's head asks whether its weight is gathered
                copies[id(weight)].ds_status = weight.ds_status
    # A quantized layer is shared whole: bitsandbytes moves a weight's scales to the first layer that computes with it.
    copies |= {id(each): each for each in model.modules() if any(map(_is_quantized, each.parameters(recurse=False)))}
    copies[id(layers)] = torch.nn.ModuleList(copy.deepcopy(layers[index], copies) for index in indices)
    reduced = copy.deepcopy(model, copies)
    if kinds := vars(config := reduced.config.get_text_config()).get("layer_types"):
        vars(config)["layer_types"] = [kinds[index] for index in indices]
    return reduced


def _is_quantized(weight: torch.Tensor) -> bool:
    return not weight.requires_grad and type(weight) is not torch.nn.Parameter


def _first_of_each_kind(layers: torch.nn.ModuleList) -> list[int]:
    first: dict[str, int] = {}
    for index, layer in enumerate(layers):
        first.setdefault(layer_signature(layer), index)
    return list(first.values())[:_MOST_KINDS]


def _settings_of(module: torch.nn.Module) -> list[tuple[str, object]]:
    return [
        (name, value)
        for name, value in vars(module).items()
        if isinstance(value, int | float | str)
        and not name.startswith(("_", "ds_", "training"))
        and not name.endswith("_idx")
    ]
