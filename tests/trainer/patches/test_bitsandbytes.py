"""4-bit weights of any width are read rightly on a CPU, and each workaround for bitsandbytes is still needed."""

import inspect
import subprocess
import sys

import pytest
import torch
from transformers import core_model_loading, modeling_utils

from finetune_trainer.patches import bitsandbytes as patches
from finetune_trainer.patches.lazy_imports import import_bitsandbytes
from tests.support.quantized import dequantize_as_with_avx512

import_bitsandbytes()

from bitsandbytes import functional, nn  # noqa: E402

SHAPES = [(8, 128), (8, 32), (6, 96), (3, 48), (7, 10)]
USUAL_ERROR = 0.12  # of NF4


def weight_of(shape):
    """Its rows differ in size, so that a scale from another row shows."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.1, 1, shape[0])[:, None]


def error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_kernel_that_reads_scales_by_the_row_is_right_only_with_the_patch(shape):
    packed, state = functional.quantize_4bit(weight := weight_of(shape), blocksize=64, quant_type="nf4")
    arguments = packed, state.absmax, 64, "nf4", list(shape), torch.float32
    patched = patches._dequantize_by_blocks(lambda _, *rest: dequantize_as_with_avx512(*rest), None, *arguments)
    assert error(patched, weight) < USUAL_ERROR
    assert (error(dequantize_as_with_avx512(*arguments), weight) > 0.2) == (shape[1] in (32, 48, 96))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_both_passes_of_a_layer_go_through_the_patch_and_are_right(shape, monkeypatch):
    layer, weight = nn.Linear4bit(*shape[::-1], bias=False, quant_type="nf4"), weight_of(shape)
    layer.load_state_dict({"weight": weight})
    patches.set_up_quantized_layers(layer.to("cpu"), torch.float32)
    inputs, seen, plain = torch.eye(shape[1], requires_grad=True), [], patches.math.prod
    monkeypatch.setattr(patches, "math", type("Noting", (), {"prod": lambda sides: seen.append(sides) or plain(sides)}))
    output = layer(inputs)
    output.backward(torch.eye(*output.shape))
    assert len(seen) == 2
    assert error(output.detach().T, weight) < USUAL_ERROR
    assert error(inputs.grad[: shape[0]], weight) < USUAL_ERROR


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="only that kernel is wrong")
def test_the_stock_kernel_is_still_wrong():
    program = """
import sys, torch
sys.modules["kernels"] = None
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
weight = torch.ones(8, 32) * torch.arange(1, 9)[:, None]
print(float((dequantize_4bit(*quantize_4bit(weight, quant_type="nf4")) - weight).norm() / weight.norm()))
"""
    assert float(subprocess.check_output([sys.executable, "-c", program])) > 0.2


@pytest.mark.parametrize(
    ("owner", "text"),
    [
        (nn.Linear4bit.forward, "and self.support_avx512bf16_for_cpu"),
        (sys.modules["bitsandbytes.autograd._functions"].MatMul4Bit, "ctx.tensors = (None, B)"),
        (sys.modules["bitsandbytes.autograd._functions"].MatMul8bitLt, "F.int8_vectorwise_quant(A"),
        (sys.modules["bitsandbytes.backends.cpu.ops"], "from kernels import get_kernel"),
        (modeling_utils, "    caching_allocator_warmup(model,"),
        (core_model_loading, '"HF_DEACTIVATE_ASYNC_LOAD"'),
    ],
    ids=["repacks", "keeps the weight", "rounds the inputs", "fetches code", "reserves memory", "reads ahead"],
)
def test_the_library_still_does_what_is_worked_around(owner, text):
    assert text in inspect.getsource(owner)
