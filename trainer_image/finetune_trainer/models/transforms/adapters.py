"""Transforms that make LoRA's layers faster and smaller."""

from typing import Any

import torch
from peft.tuners.lora import LoraLayer, ParamWrapper

from finetune_trainer.models.transforms import ModelTransform, Target
from finetune_trainer.patches.torch import mix_in


class AdapterCasts(ModelTransform):
    """Leaves the adapters' casts to autocast. PEFT would cast each input to fp32 first, and keep that copy."""

    needs_check = False

    def why_not(self, target: Target) -> str | None:
        if not target.autocasts:
            return "Nothing runs under autocast."
        return None if _plain_adapters(target) else "No layer has a plain adapter."

    def apply(self, target: Target) -> None:
        for module in _plain_adapters(target):
            module.cast_input_dtype_enabled = False


def _plain_adapters(target: Target) -> list[LoraLayer]:
    return [
        module
        for module in target.model.modules()
        if isinstance(module, LoraLayer) and not module.lora_variant and type(module.base_layer) is torch.nn.Linear
    ]


class _AdaptedProduct(torch.autograd.Function):
    """inputs @ (frozen + scale * up @ down).T + bias. The adapter's share of either pass is summed in place."""

    @staticmethod
    def forward(ctx: Any, inputs: Any, frozen: Any, bias: Any, down: Any, up: Any, scale: float) -> Any:
        narrow = (inputs @ down.T) * scale
        ctx.save_for_backward(inputs, frozen, down, up, narrow)
        ctx.scale = scale
        plain = torch.nn.functional.linear(inputs, frozen, bias)
        # torch 2.11's compiler loses the gradient of an output that was changed in place.
        return plain.addmm(narrow, up.T) if torch.compiler.is_compiling() else plain.addmm_(narrow, up.T)

    @staticmethod
    def backward(ctx: Any, output_grad: Any) -> Any:
        inputs, frozen, down, up, narrow = ctx.saved_tensors
        narrow_grad = (output_grad @ up) * ctx.scale
        inputs_grad = (output_grad @ frozen).addmm_(narrow_grad, down) if ctx.needs_input_grad[0] else None
        bias_grad = output_grad.sum(dim=0) if ctx.needs_input_grad[2] else None
        return inputs_grad, None, bias_grad, narrow_grad.T @ inputs, output_grad.T @ narrow, None


class _Fused:
    def forward(self: Any, x: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        if arguments or options or not _is_on(self):
            return super().forward(x, *arguments, **options)  # type: ignore[misc]
        base, dropout, scale = self.base_layer, self.lora_dropout["default"], self.scaling["default"]
        autocasts = torch.is_autocast_enabled(x.device.type)
        dtype = torch.get_autocast_dtype(x.device.type) if autocasts else x.dtype
        down, up = self.lora_A["default"].weight.to(dtype), self.lora_B["default"].weight.to(dtype)
        if type(base) is torch.nn.Linear and isinstance(dropout, torch.nn.Identity):
            bias = None if base.bias is None else base.bias.to(dtype)
            inputs = x.reshape(-1, x.shape[-1]).to(dtype)
            output = _AdaptedProduct.apply(inputs, base.weight.to(dtype), bias, down, up, scale)
            return output.view(*x.shape[:-1], output.shape[-1])
        # The layer's own product is quantized, or has another input than the adapter's.
        plain, narrow = base(x), torch.nn.functional.linear(dropout(x).to(dtype), down) * scale
        output = torch.addmm(plain.reshape(-1, len(up)).to(dtype), narrow.reshape(-1, len(down)), up.T)
        return output.view(plain.shape).to(plain.dtype)


class _FusedIntoExperts:
    """PEFT changes the experts' class for every pass, which no compiler can follow."""

    def forward(self: Any, *arguments: Any, **options: Any) -> Any:
        if not _is_on(self):
            return super().forward(*arguments, **options)  # type: ignore[misc]
        layer, adapted = self, {}
        while isinstance(layer, ParamWrapper):  # one for each weight, around the same experts
            left, right, scale = layer.get_delta_factors("default")
            with torch.autocast(left.device.type, enabled=False):
                adapted[layer.parameter_name] = torch.baddbmm(layer.get_param(), left, right, alpha=scale)
            layer = layer.base_layer
        return torch.func.functional_call(layer, adapted, arguments, options, tie_weights=False)


def _is_on(layer: Any) -> bool:
    return not (layer.disable_adapters or layer.merged) and layer.active_adapters == ["default"]


class FusedAdapters(ModelTransform):
    """Adds an adapter's product to its layer's output as the product is made.

    PEFT writes it out, scales it and adds it: three passes over the output, and as many again on the way back.
    """

    def why_not(self, target: Target) -> str | None:
        if not _fusable(target):
            return "No layer has a plain adapter."
        if target.gathers_within_layers:
            return "ZeRO-3 gathers one module's weights at a time."
        return "The device fuses in its own way." if target.device.traits.needs_fixed_shapes else None

    def apply(self, target: Target) -> None:
        for module in _fusable(target):
            mix_in(module, _FusedIntoExperts if isinstance(module, ParamWrapper) else _Fused)


def _fusable(target: Target) -> list[LoraLayer]:
    layers = (each for each in target.model.modules() if isinstance(each, LoraLayer) and "default" in each.lora_A)
    return [each for each in layers if _is_plain(each)]


def _is_plain(layer: Any) -> bool:
    if isinstance(layer, ParamWrapper):
        inner = layer.base_layer
        return layer.num_experts > 1 and (not isinstance(inner, ParamWrapper) or _is_plain(inner))
    return isinstance(layer.base_layer, torch.nn.Linear) and not (
        layer.lora_variant or layer.lora_bias["default"] or layer.base_layer.weight.requires_grad
    )
