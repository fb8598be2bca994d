"""Adds adapters to their layers' weights for generating, where each adapter's two small products would cost much.

Only in fp32. In 16 bits the sum would round most of an adapter away, and the answers would be another model's.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft.tuners.lora import Linear

from finetune_trainer.models.structure import layers_of, without_peft


def merge_for_good(model: Any) -> None:
    """For a model that will only answer. It takes no more memory."""
    for parent, name, adapted in _mergeable(model):
        adapted.base_layer.weight.data += adapted.get_delta_weight("default").detach()
        setattr(parent, name, adapted.base_layer)


@contextmanager
def with_merged_copies(model: Any) -> Iterator[None]:
    """For a model that goes on training. Subtracting an adapter again would not give the same weights back."""
    found = _mergeable(model)
    try:
        for parent, name, adapted in found:
            base = adapted.base_layer
            merged = torch.nn.Linear(base.in_features, base.out_features, device="meta")
            weight = adapted.get_delta_weight("default").detach().add_(base.weight.detach())
            merged.weight, merged.bias = torch.nn.Parameter(weight, requires_grad=False), base.bias
            setattr(parent, name, merged)
        yield
    finally:
        for parent, name, adapted in found:
            setattr(parent, name, adapted)


def _mergeable(model: Any) -> list[tuple[torch.nn.Module, str, Any]]:
    """Only within the decoder's layers, since an output layer may share its weight with the embeddings."""
    parents = layers_of(without_peft(model)).modules()
    return [(parent, name, each) for parent in parents for name, each in parent.named_children() if _is_exact(each)]


def _is_exact(layer: Any) -> bool:
    if not isinstance(layer, Linear) or type(layer.base_layer) is not torch.nn.Linear:
        return False
    weight, dropout = layer.base_layer.weight, layer.lora_dropout["default"]
    is_plain = not (layer.lora_variant or layer.lora_bias["default"] or (dropout.training and hasattr(dropout, "p")))
    is_whole = not hasattr(weight, "ds_id")
    return is_plain and is_whole and weight.dtype == torch.float32 and not torch.is_autocast_enabled(weight.device.type)
