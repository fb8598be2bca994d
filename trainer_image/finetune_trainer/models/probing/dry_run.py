"""Runs a model of any size with no weights and almost no arithmetic, to see which tensors it makes.

The meta device would do, but models branch on the values of masks, grids and routings. So those are computed, while
whatever follows from a large weight is a placeholder: allocated and never touched, which takes no memory.
"""

import weakref
from collections.abc import Collection
from typing import Any

import torch

from finetune_trainer.patches.torch import (
    TorchDispatchMode,
    is_grouped_mm,
    is_in_place,
    is_view,
    tree_leaves,
    tree_map_only,
)

_SMALL = 4096  # values in a tensor that is never a placeholder
_HUGE = 2**25  # and in one that always is


def give_placeholder_weights(skeleton: torch.nn.Module, dtype: torch.dtype) -> None:
    """Gives a skeleton weights that take no memory: a large one is a single zero, expanded to its shape."""

    def placeholder(tensor: torch.Tensor) -> torch.Tensor:
        zero = torch.zeros((), dtype=dtype if tensor.is_floating_point() else tensor.dtype).expand(tensor.shape)
        return zero if tensor.numel() > _SMALL else zero.clone()

    for module in skeleton.modules():
        for name, weight in module.named_parameters(recurse=False, remove_duplicate=False):
            setattr(module, name, torch.nn.Parameter(placeholder(weight), requires_grad=False))
        for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
            setattr(module, name, placeholder(buffer) if buffer.is_meta else buffer)


class DryRun(TorchDispatchMode):
    """Skips arithmetic on placeholders, and counts the bytes of new tensors whose shape has no `uncounted` end."""

    def __init__(self, model: torch.nn.Module, uncounted: Collection[tuple[int, int]] = ()) -> None:
        super().__init__()
        self._uncounted = uncounted
        self.held = self.peak = 0
        self._placeholders = weakref.WeakSet(
            each.untyped_storage() for each in model.parameters() if each.numel() > _SMALL
        )
        self._shapes: dict[str, Any] = {}  # layers repeat, and finding a result's shape takes a while

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_view(operation):
            return operation(*args, **kwargs)
        given = [each.untyped_storage() for each in _tensors_in((args, kwargs))]
        has_placeholder = any(each in self._placeholders for each in given)
        if is_in_place(operation):
            return kwargs.get("out", args[0]) if has_placeholder else operation(*args, **kwargs)
        shapes = self._shapes_of(operation, args, kwargs)
        if shapes is not None and (has_placeholder or any(each.numel() > _HUGE for each in _tensors_in(shapes))):
            result = tree_map_only(torch.Tensor, self._like, shapes)
        else:
            result = operation(*args, **kwargs)
        made = {each.untyped_storage() for each in _tensors_in(result) if each.shape[-2:] not in self._uncounted}
        for storage in made.difference(given):
            self._count(storage.nbytes())
            weakref.finalize(storage, self._count, -storage.nbytes())
        return result

    def _count(self, more: int) -> None:
        self.held += more
        self.peak = max(self.peak, self.held)

    def _shapes_of(self, operation: Any, args: Any, kwargs: Any) -> Any:
        key = repr((operation, tree_map_only(torch.Tensor, lambda t: (t.shape, t.stride(), t.dtype), (args, kwargs))))
        if key not in self._shapes:
            self._shapes[key] = _on_the_meta_device(operation, args, kwargs)
        return self._shapes[key]

    def _like(self, shape: torch.Tensor) -> torch.Tensor:
        tensor = torch.empty_like(shape, device="cpu")
        if tensor.numel() <= (_SMALL if tensor.is_floating_point() else _HUGE):
            return tensor.zero_()
        self._placeholders.add(tensor.untyped_storage())
        return tensor


def _tensors_in(tree: Any) -> list[torch.Tensor]:
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def _on_the_meta_device(operation: Any, args: Any, kwargs: Any) -> Any:
    """The operation's result with shapes alone, or None where the values decide its shape."""
    if is_grouped_mm(operation):  # whose own rule knows only the types of a GPU
        return torch.empty(args[0].shape[0], args[1].shape[-1], dtype=args[0].dtype, device="meta")
    args, kwargs = tree_map_only(torch.Tensor, lambda each: torch.empty_like(each, device="meta"), (args, kwargs))
    try:
        return operation(*args, **kwargs | ({"device": "meta"} if kwargs.get("device") else {}))
    except RuntimeError:
        return None
