"""bitsandbytes' layers: how a model gets them, what they round a weight to, and how ZeRO-3 splits them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from transformers import BitsAndBytesConfig, PreTrainedModel, modeling_utils
from transformers.integrations import deepspeed_config
from transformers.pytorch_utils import Conv1D
from transformers.quantizers import AutoHfQuantizer

from finetune_trainer.models.mixins import mix_in

Rounding = Callable[[torch.Tensor], torch.Tensor]


def quantization_config(bits: str, dtype: torch.dtype) -> BitsAndBytesConfig:
    if bits == "8bit":
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype
    )


def roundings_of(skeleton: PreTrainedModel, bits: str, dtype: torch.dtype) -> dict[str, Rounding]:
    """For each weight that loading quantizes, by its name, what makes of it the values that training computed with.

    The skeleton's layers are replaced on the way. `dtype` is the one that the model was loaded in.
    """
    quantizer = AutoHfQuantizer.from_config(quantization_config(bits, dtype), pre_quantized=False)
    quantizer.preprocess_model(model=skeleton, dtype=dtype, device_map=None)
    return {
        f"{path}.weight": partial(_rounded, layer.weight, issubclass(layer.source_cls, Conv1D), dtype)
        for path, layer in skeleton.named_modules()
        if hasattr(layer, "source_cls")
    }


def _rounded(empty: Any, is_transposed: bool, dtype: torch.dtype, weight: torch.Tensor) -> torch.Tensor:
    from bitsandbytes import functional

    values = (weight.T if is_transposed else weight).to(dtype).contiguous()
    if hasattr(empty, "quant_type"):
        settings = {name: getattr(empty, name) for name in ("blocksize", "compress_statistics", "quant_type")}
        values = functional.dequantize_4bit(*functional.quantize_4bit(values, **settings)).view(values.shape)
    else:
        steps, largest, _ = functional.int8_vectorwise_quant(values.half())
        values = _from_8_bits(steps, largest, dtype)
    return (values.T if is_transposed else values).to(weight.dtype)


def _from_8_bits(steps: torch.Tensor, largest: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return steps.to(dtype).mul_(largest[:, None] / 127)


class _FrozenProduct(torch.autograd.Function):
    """inputs @ weight().T. The weight is asked for in each pass, and nothing of it is kept between the two."""

    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, weight: Callable[[], torch.Tensor]) -> torch.Tensor:
        ctx.weight = weight
        return torch.nn.functional.linear(inputs, weight())

    @staticmethod
    def backward(ctx: Any, of_output: torch.Tensor) -> Any:
        return of_output @ ctx.weight().to(of_output.dtype), None


def _linear(layer: Any, inputs: torch.Tensor, weight: Callable[[], torch.Tensor]) -> torch.Tensor:
    output: torch.Tensor = _FrozenProduct.apply(inputs, weight)
    return output if layer.bias is None else output + layer.bias.to(output.dtype)


class _WeightsOnlyIn8Bits:
    """bitsandbytes would round the inputs to 8 bits too. No merged model does, so it would score otherwise."""

    def forward(self: Any, x: torch.Tensor) -> torch.Tensor:
        return _linear(self, x, lambda: _from_8_bits(self.weight.data, self.weight.SCB, x.dtype))


class _SplitIn4Bits:
    """bitsandbytes would keep a view of the gathered weight for the backward pass, so that none was ever freed."""

    def forward(self: Any, x: torch.Tensor) -> torch.Tensor:
        from bitsandbytes.functional import dequantize_4bit

        def weight() -> torch.Tensor:
            packed, state = self.weight.data.view(torch.uint8).view(-1, 1), self.weight.quant_state
            return dequantize_4bit(packed, state).view(state.shape).to(self.compute_dtype)

        return _linear(self, x.to(self.compute_dtype), weight).to(x.dtype)


def set_up_quantized_layers(model: PreTrainedModel, dtype: torch.dtype) -> None:
    for module in model.modules():
        kind = type(module).__name__
        if kind == "Linear8bitLt":
            mix_in(module, _WeightsOnlyIn8Bits)
        elif kind == "Linear4bit":
            # On some CPUs bitsandbytes repacks a layer when it is first evaluated, and it cannot train again.
            module.support_avx512bf16_for_cpu = False
            module.compute_dtype = dtype  # one that was stored quantized brings a type of its own
            if hasattr(module.weight, "ds_id"):
                mix_in(module, _SplitIn4Bits)


@contextmanager
def splitting_as_they_load(dtype: torch.dtype) -> Iterator[None]:
    """Has ZeRO-3 split each 4-bit weight as soon as it is made. transformers would first put them all on each device.

    Every rank loads the same weights in the same order, and keeps its share of each.
    """
    import deepspeed

    def split(module: torch.nn.Module, name: str, weight: Any) -> None:
        if getattr(weight, "bnb_quantized", False) and not hasattr(weight, "ds_id"):
            # ZeRO-3 takes only weights of the type that it computes in. It moves their bits, and never reads them.
            weight.data, weight.quant_storage = weight.data.flatten().view(dtype)[:, None], dtype
            holder = torch.nn.Module()
            holder._parameters[name] = weight  # setting it would call this hook again
            deepspeed.zero.Init(module=holder, config_dict_or_path=deepspeed_config(), dtype=dtype)

    with (
        torch.nn.modules.module.register_module_parameter_registration_hook(split),
        patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"),  # its threads would read ahead without a bound
        patch.object(modeling_utils, "caching_allocator_warmup"),  # which reserves room for the whole model
    ):
        yield
