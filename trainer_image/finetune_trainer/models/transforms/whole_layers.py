"""The transform with which ZeRO-3 gathers a decoder layer's weights at once, and not each module's in turn."""

from typing import Any

import torch

from finetune_trainer.models.attention import can_go_padding_free, with_stock_attention
from finetune_trainer.models.structure import layers_of
from finetune_trainer.models.transforms import ModelTransform, Target


class WholeLayers(ModelTransform):
    """No hook of DeepSpeed's then runs within a layer, which can so be fused and compiled as on any other layout."""

    needs_check = False  # it changes when weights are gathered, and no computation

    def why_not(self, target: Target) -> str | None:
        if not target.plan.layout.shards_weights:
            return "The weights are not split."
        if target.device.traits.needs_fixed_shapes:
            return "The device has a DeepSpeed of its own."
        with with_stock_attention(target.model):
            is_known = can_go_padding_free(target.model)
        return None if is_known else "The layers of this architecture are not known to use only their own weights."

    def apply(self, target: Target) -> None:
        from deepspeed.utils import set_z3_leaf_module

        for layer in layers_of(target.model):
            set_z3_leaf_module(layer, True)
            if any(each.requires_grad for each in layer.parameters()):
                layer.register_forward_pre_hook(_with_an_input_gradient)


def _with_an_input_gradient(_: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """DeepSpeed takes a layer's gradients when its input's arrives. If there is none, it takes zeros, too early."""
    states, *others = arguments
    return (states if states.requires_grad else states.detach().requires_grad_(torch.is_grad_enabled()), *others)
