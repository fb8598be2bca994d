"""Limits activation checkpointing, which Trainer turns on for every layer, to the planned number of layers."""

import torch

from finetune_trainer.models.structure import layers_of
from finetune_trainer.models.transforms import ModelTransform, Target


class Recomputation(ModelTransform):
    needs_check = False

    def why_not(self, target: Target) -> str | None:
        return None if target.plan.gradient_checkpointing else "The plan keeps all activations."

    def apply(self, target: Target) -> None:
        if target.plan.recomputed_layers is not None:
            recompute_only(target.model, target.plan.recomputed_layers)


def recompute_only(model: torch.nn.Module, count: int) -> None:
    """Recomputes only the first `count` layers, whose activations would be held the longest."""
    layers = list(layers_of(model))

    def keep_the_others(*_: object) -> None:
        for layer in layers[count:]:
            if getattr(layer, "gradient_checkpointing", False):
                layer.gradient_checkpointing = False

    for first in layers[:1]:  # before every pass, since generating turns it on again for every layer
        first.register_forward_pre_hook(keep_the_others)
