"""Gives a built module another forward pass. Unlike a patched instance, it can still be copied and compiled."""

from functools import cache

import torch


def mix_in(module: torch.nn.Module, mixin: type) -> None:
    stock: type = type(module)
    module.__class__ = _subclass(stock, mixin)


@cache
def _subclass(stock: type, mixin: type) -> type:
    """It keeps the name, by which transformers and DeepSpeed tell modules apart."""
    return type(stock.__name__, (mixin, stock), {"__module__": stock.__module__})
