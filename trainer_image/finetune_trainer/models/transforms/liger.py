"""Liger's kernels for normalizations and gated activations, in layers that are not compiled."""

import importlib.util
from typing import Any

import torch

from finetune_trainer.models.structure import layers_of, size_of
from finetune_trainer.models.transforms import ModelTransform, Target
from finetune_trainer.patches.torch import mix_in

_GATED_PARTS = {"gate_proj", "up_proj", "down_proj", "act_fn"}
_SILU, _GELU = ("SiLU", "SiLUActivation"), ("GELUTanh", "PytorchGELUTanh")  # transformers' classes


class _Norm:
    def forward(self: Any, states: torch.Tensor) -> Any:
        from liger_kernel.ops import LigerRMSNormFunction

        # Not in place: the gradient that arrives may be the residual's too.
        return LigerRMSNormFunction.apply(states, self.weight, _epsilon_of(self), *self.liger_form, False)


class _GatedMlp:
    def forward(self: Any, states: torch.Tensor) -> Any:
        from liger_kernel.ops import LigerGELUMulFunction, LigerSiLUMulFunction

        gate = LigerSiLUMulFunction if type(self.act_fn).__name__ in _SILU else LigerGELUMulFunction
        return self.down_proj(gate.apply(self.gate_proj(states), self.up_proj(states)))


class Liger(ModelTransform):
    def why_not(self, target: Target) -> str | None:
        if not target.device.traits.runs_cuda:
            return "It needs an NVIDIA GPU."
        if "compile" in target.applied:
            return "The layers are compiled."
        if not importlib.util.find_spec("liger_kernel"):
            return "liger-kernel is not installed."
        return None if any(_is_norm(each) or _is_gated_mlp(each) for each in _parts(target)) else "No part fits."

    def apply(self, target: Target) -> None:
        forms: dict[type, tuple[float, str]] = {}
        for module in _parts(target):
            if _is_norm(module):
                module.liger_form = forms[type(module)] = forms.get(type(module)) or _form_of(module)
                mix_in(module, _Norm)
            elif _is_gated_mlp(module):
                mix_in(module, _GatedMlp)


def _parts(target: Target) -> list[Any]:
    return [module for layer in layers_of(target.model) for module in layer.modules()]


def _epsilon_of(module: Any) -> float | None:
    return getattr(module, "variance_epsilon", None) or getattr(module, "eps", None)


def _is_norm(module: Any) -> bool:
    has_weight = getattr(module, "weight", None) is not None
    return type(module).__name__.endswith("RMSNorm") and has_weight and bool(_epsilon_of(module))


def _is_gated_mlp(module: Any) -> bool:
    """A module with a setting that is no size may do more, as Gemma 3n's does in some of its layers."""
    parts = {name: type(child).__name__ for name, child in module.named_children()}
    is_plain = not any(isinstance(each, float) for each in vars(module).values())
    return parts.keys() == _GATED_PARTS and parts["act_fn"] in _SILU + _GELU and is_plain


def _form_of(norm: Any) -> tuple[float, str]:
    """Liger's offset and way of casting. Gemma's kind multiplies by 1 + weight, which shows at a weight of zero."""
    zeros = torch.zeros(size_of(norm.weight))
    has_offset = torch.func.functional_call(norm, {"weight": zeros}, (zeros[None] + 1,)).any()
    return (1.0, "gemma") if has_offset else (0.0, "llama")
