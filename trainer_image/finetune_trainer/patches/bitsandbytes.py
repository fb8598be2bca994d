"""Workarounds for bitsandbytes: its CPU kernel, its layers, and their loading under ZeRO-3."""

import math
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import torch

from finetune_trainer.patches.torch import mix_in


@cache
def fix_cpu_dequantization() -> Any:
    """Replaces the CPU's 4-bit kernel for the process, since the cache keeps the library that is returned.

    With AVX-512 it takes each row to begin a block of scales, so it misreads a weight whose width is not whole blocks.
    """
    library = torch.library.Library("bitsandbytes", "IMPL")
    kernel = partial(_dequantize_by_blocks, torch.library.get_kernel("bitsandbytes::dequantize_4bit", "CPU").call_boxed)
    with warnings.catch_warnings(action="ignore"):  # torch warns that a kernel is replaced
        library.impl("dequantize_4bit", kernel, "CPU", with_keyset=True, allow_override=True)
    return library


def _dequantize_by_blocks(
    stock: Any, keys: Any, packed: Any, scales: Any, block: int, kind: str, shape: list[int], dtype: torch.dtype
) -> torch.Tensor:
    """Blocks run through the flat weight, so rows of one block each, or a single row, hold the same values."""
    rows, size = shape, math.prod(shape)
    if shape[-1] % block and shape[-1] % 2 == 0:  # an odd width takes another kernel, which is right
        rows = [1, size] if size % block else [size // block, block]
    return stock(keys, packed, scales, block, kind, rows, dtype).view(shape)


def dequantize_8bit(steps: torch.Tensor, largest: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return steps.to(dtype).mul_(largest[:, None] / 127)


class _FrozenProduct(torch.autograd.Function):
    """inputs @ weight().T. The weight is asked for in each pass, and nothing of it is kept between the two."""

    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, weight: Callable[[], torch.Tensor]) -> torch.Tensor:
        ctx.weight = weight
        return torch.nn.functional.linear(inputs, weight())

    @staticmethod
    def backward(ctx: Any, output_grad: torch.Tensor) -> Any:
        return output_grad @ ctx.weight().to(output_grad.dtype), None


def _linear(layer: Any, inputs: torch.Tensor, weight: Callable[[], torch.Tensor]) -> torch.Tensor:
    output: torch.Tensor = _FrozenProduct.apply(inputs, weight)
    return output if layer.bias is None else output + layer.bias.to(output.dtype)


class _WeightsOnlyIn8Bits:
    """bitsandbytes would round the inputs to 8 bits too. No merged model does, so it would score otherwise."""

    def forward(self: Any, x: torch.Tensor) -> torch.Tensor:
        return _linear(self, x, lambda: dequantize_8bit(self.weight.data, self.weight.SCB, x.dtype))


class _ShardedIn4Bits:
    """bitsandbytes would keep a view of the gathered weight for the backward pass, so that none was ever freed."""

    def forward(self: Any, x: torch.Tensor) -> torch.Tensor:
        from bitsandbytes.functional import dequantize_4bit

        def weight() -> torch.Tensor:
            packed, state = self.weight.data.view(torch.uint8).view(-1, 1), self.weight.quant_state
            return dequantize_4bit(packed, state).view(state.shape).to(self.compute_dtype)

        return _linear(self, x.to(self.compute_dtype), weight).to(x.dtype)


def set_up_quantized_layers(model: torch.nn.Module, dtype: torch.dtype) -> None:
    for module in model.modules():
        kind = type(module).__name__
        if kind == "Linear8bitLt":
            mix_in(module, _WeightsOnlyIn8Bits)
        elif kind == "Linear4bit":
            # On some CPUs bitsandbytes repacks a layer when it is first evaluated, and it cannot train again.
            module.support_avx512bf16_for_cpu = False
            module.compute_dtype = dtype  # one that was stored quantized brings a type of its own
            if hasattr(module.weight, "ds_id"):
                mix_in(module, _ShardedIn4Bits)


@contextmanager
def sharding_4bit_weights(dtype: torch.dtype) -> Iterator[None]:
    """Has ZeRO-3 split each 4-bit weight as soon as it is made. transformers would first put them all on each device.

    Every rank loads the same weights in the same order, and keeps its share of each.
    """
    import deepspeed
    from transformers import modeling_utils
    from transformers.integrations import deepspeed_config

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
