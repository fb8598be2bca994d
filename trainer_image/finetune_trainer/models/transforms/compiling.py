"""Compiles each decoder layer whole. The layers of a kind share one compilation, for any number of tokens."""

import inspect
import logging
from functools import cache
from typing import Any

import torch

from finetune_api.reasons import gist
from finetune_trainer.models.probing.reduced_model import layer_signature
from finetune_trainer.models.structure import layers_of, size_of, trained_weights
from finetune_trainer.models.transforms import ModelTransform, Target
from finetune_trainer.patches.torch import compiler_error, set_up_compiler

logger = logging.getLogger(__name__)


class Compile(ModelTransform):
    def why_not(self, target: Target) -> str | None:
        if target.device.own_compiler():
            return None
        if not target.plan.compile:
            return "It is not in the plan."
        # Compiled kernels take for granted that weights are aligned, as those of the check are.
        if not target.aligns_weights and any(size_of(each) % 8 for each in trained_weights(target.model).values()):
            return "This run's checkpoints pack the weights with no alignment."
        return None

    def is_checked_on(self, target: Target) -> bool:
        return target.device.own_compiler() is None

    def apply(self, target: Target) -> None:
        if own := target.device.own_compiler():
            own(target.model)
            return
        set_up_compiler()
        for layer in layers_of(target.model):
            stock: type = type(layer)
            layer.__class__ = _compiled_class(stock, layer_signature(layer))

    def checked_output(self, target: Target, batch: dict[str, Any]) -> torch.Tensor:
        output = super().checked_output(target, batch)
        for layer in layers_of(target.model):
            if error := getattr(layer, "failure_to_compile", None):
                raise error
        return output


@cache
def _compiled_class(stock: Any, kind: str) -> type:
    """transformers wraps the outermost class's forward pass for recomputation, which so stays outside the graph."""
    compiled = torch.compile(inspect.unwrap(stock.forward), dynamic=True)

    def forward(self: Any, states: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        if torch.is_grad_enabled() and not self.failure_to_compile:  # generating would need graphs of its own
            if not states.requires_grad:  # and so would the first layer, after frozen embeddings
                states = states.detach().requires_grad_()
            try:
                return compiled(self, states, *arguments, **options)
            except compiler_error() as error:  # a later batch may have a form that the check's did not
                logger.warning(f"{stock.__name__} does not compile, and runs as it is: {gist(error)}")
                type(self).failure_to_compile = error
        return stock.forward(self, states, *arguments, **options)

    members = {"forward": forward, "failure_to_compile": None, "__module__": stock.__module__}
    return type(stock.__name__, (stock,), members)
