"""Workarounds for PEFT."""

from functools import cache, partial
from typing import Any

import torch
from peft.tuners.trainable_tokens import TrainableTokensLayer
from peft.utils.integrations import gather_params_ctx
from peft.utils.other import TrainableTokensWrapper


def save_embeddings_once(adapted: Any) -> None:
    """Embeddings that train are in the adapter already, and PEFT would save them a second time."""
    adapted.save_pretrained = partial(adapted.save_pretrained, save_embedding_layers=False)


@cache
def patch_trainable_tokens() -> None:
    """Makes PEFT's trainable tokens right under ZeRO-3, and while the adapter is turned off.

    PEFT reads the embedding's weight past the module that owns it, and TRL's loss does so with the output layer's.
    """
    layer: Any = TrainableTokensLayer
    wrapper: Any = TrainableTokensWrapper
    layer._collect_token_weights, layer.forward = _first_rows, _forward
    wrapper._getattr_wrapped = _weight_of
    wrapper.bias = property(lambda self: self.original_module.bias)


def _first_rows(_: Any, weight: Any, rows: list[int], __: int) -> torch.Tensor:
    """The rows' initial values under ZeRO-3. PEFT's own method assumes CUDA."""
    with gather_params_ctx([weight], modifier_rank=None):
        return weight[rows].clone()


def _forward(layer: Any, x: torch.Tensor | None = None, *arguments: Any, **options: Any) -> torch.Tensor:
    """With no input it returns the whole weight. Being called is what has ZeRO-3 gather it, in both passes."""
    if _is_run_by_zero_3(layer):
        _claim_weights(layer)
    if x is not None:
        return layer.forward_adapters(x, layer.active_adapters, *arguments, **options)
    if layer.disable_adapters:
        return layer.base_layer.weight.clone()
    return layer.get_merged_weights(layer.active_adapters)


def _is_run_by_zero_3(layer: Any) -> bool:
    return "ds_id" in vars(layer)


def _claim_weights(layer: Any) -> None:
    """Has ZeRO-3 gather its children's weights for this layer from now on, since it never calls those children."""
    from deepspeed import zero

    for weight in layer.parameters():
        if id(weight) not in getattr(layer, "_external_params", {}):
            zero.register_external_parameter(layer, weight)
            weight.all_gather()
            # No input of this layer has a gradient, so the rows would be freed before theirs arrives.
            weight.is_external_param = weight.requires_grad


def _weight_of(_: Any, __: str, modules: Any) -> torch.Tensor:
    layer = modules["token_adapter"]
    stored = layer.base_layer.weight
    if not hasattr(stored, "ds_status"):
        return layer.forward()
    if not _is_run_by_zero_3(layer):  # it has not started yet, so only the type and the place are of use
        return stored
    weight = layer()
    weight.ds_status = type(stored.ds_status).AVAILABLE  # TRL asks, in order to gather it
    return weight
