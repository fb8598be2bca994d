"""bitsandbytes' layers: how a model gets them, and what they round a weight to."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from transformers import BitsAndBytesConfig, PreTrainedModel
from transformers.pytorch_utils import Conv1D
from transformers.quantizers import AutoHfQuantizer

from finetune_trainer.patches.bitsandbytes import dequantize_8bit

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
        values = dequantize_8bit(steps, largest, dtype)
    return (values.T if is_transposed else values).to(weight.dtype)
