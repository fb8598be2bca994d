"""Trains only some tokens' rows of the embeddings beside an adapter, with PEFT's trainable tokens.

PEFT's layer reads the embedding's weight past the module that owns it, and TRL's loss does the same with the output
layer's. `patch_peft` makes both right under ZeRO-3, and while the adapter is turned off.
"""

from functools import cache
from typing import Any

import torch
from peft.tuners.trainable_tokens import TrainableTokensLayer
from peft.utils.integrations import gather_params_ctx
from peft.utils.other import TrainableTokensWrapper

ROWS_SUFFIX = ".token_adapter.trainable_tokens_delta"  # of their key in an adapter's file, after the layer's path
_WIDTH_FOR_THE_PLAIN_RATE, _LARGEST_RATE_FACTOR = 4096, 8


def can_train_rows(model: Any) -> bool:
    """PEFT computes these two layers itself, and would leave out whatever else a model's own classes do."""
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    is_lookup = type(embedding) is torch.nn.Embedding or type(embedding).__name__.endswith("ScaledWordEmbedding")
    return is_lookup and type(head) is torch.nn.Linear


def token_ids_of(indices: list[int] | dict[str, list[int]] | None, path: str) -> list[int]:
    """The tokens whose rows train in the layer at `path`, by a LoraConfig's trainable_token_indices."""
    if isinstance(indices, dict):
        return next((ids for name, ids in indices.items() if path.endswith(name)), [])
    return list(indices or [])


def add_token_row_param_group(optimizer: Any, model: Any) -> None:
    """Moves the rows to a last group of their own, with a higher rate in a narrow model.

    Adam moves each value by about the rate, so a step moves a token's logit in proportion to the model's width. In a
    narrow model, a short run would end before the token had left its twins behind.
    """
    rows = [weight for name, weight in model.named_parameters() if ROWS_SUFFIX in name]
    if not rows:
        return
    for group in optimizer.param_groups:
        group["params"] = [weight for weight in group["params"] if all(weight is not each for each in rows)]
    width = getattr(rows[0], "ds_shape", rows[0].shape)[1]
    factor = min(max(1, _WIDTH_FOR_THE_PLAIN_RATE / width), _LARGEST_RATE_FACTOR)
    optimizer.add_param_group({"params": rows, "lr": optimizer.param_groups[0]["lr"] * factor, "weight_decay": 0.0})


@cache
def patch_peft() -> None:
    layer: Any = TrainableTokensLayer
    wrapper: Any = TrainableTokensWrapper
    layer._collect_token_weights, layer.forward = _first_rows, _forward
    wrapper._getattr_wrapped = _weight_of
    wrapper.bias = property(lambda self: self.original_module.bias)


def _first_rows(_: Any, weight: Any, rows: list[int], __: int) -> torch.Tensor:
    """PEFT's own assumes CUDA."""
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
