"""Products through oneDNN are those of torch's own kernels."""

import os
import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from finetune_trainer.devices.cpu import SUPPORT
from finetune_trainer.patches import one_dnn

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


@pytest.mark.parametrize("sides", [(70, 65, 90), (301, 64, 64), (64, 301, 64), (64, 64, 301), (150, 131, 170)])
@pytest.mark.parametrize("bias", [True, False])
def test_a_layer_has_the_same_output_and_gradients_whole_or_by_blocks(sides, bias, monkeypatch):
    calls, plain = [], one_dnn.one_dnn_linear
    monkeypatch.setattr(one_dnn, "one_dnn_linear", lambda *pair: calls.append(pair) or plain(*pair))
    monkeypatch.setattr(one_dnn, "_MOST_VALUES", 8000)
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(*sides[1:], bias), torch.randn(1, *sides[:2], requires_grad=True)

    def both_passes():
        output = layer(inputs)
        return output, torch.autograd.grad(output.square().sum(), [inputs, *layer.parameters()])

    with one_dnn.multiplying():
        ours = both_passes()
    count = len(calls)
    torch.testing.assert_close(ours, both_passes(), atol=1e-3, rtol=1e-4)
    assert len(calls) == count >= 3
    assert max(each.numel() for pair in calls for each in pair) <= 8000


def test_other_products_and_their_errors_stay_torchs():
    square = torch.ones(64, 64)
    with one_dnn.multiplying():
        assert torch.addmm(square, square, square, beta=2, alpha=3).unique() == 2 + 3 * 64
        assert torch.mm(square.double(), square.double()).dtype == torch.float64
        assert torch.mm(square, square, out=torch.empty(0)).shape == (64, 64)
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            square @ torch.ones(65, 64)


def test_a_product_is_added_in_place_to_a_part_of_a_tensor(monkeypatch):
    monkeypatch.setattr(one_dnn, "_MOST_VALUES", 8000)
    left, right, whole = torch.randn(3, 150, 150, generator=torch.Generator().manual_seed(0))
    expected = torch.cat([whole[:50], whole[50:] + left[50:] @ right])
    with one_dnn.multiplying():
        whole[50:].addmm_(left[50:], right)
    torch.testing.assert_close(whole, expected, atol=1e-3, rtol=1e-4)


def test_a_ranks_memory_does_not_grow_with_each_new_length():
    program = """
import psutil, torch
from finetune_trainer.patches import one_dnn
with one_dnn.multiplying():
    for rows in range(600, 100, -1):
        torch.ones(rows, 576) @ torch.ones(576, 576).T
        print(psutil.Process().memory_info().rss >> 20)
"""
    environment = os.environ | SUPPORT.environment(SimpleNamespace(peers=[]))
    mebibytes = subprocess.check_output([sys.executable, "-c", program], env=environment).split()
    assert int(mebibytes[-1]) - int(mebibytes[100]) < 20


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the patch is for AMD's processors")
def test_torch_still_multiplies_through_mkl():
    assert "BLAS_INFO=mkl" in torch.__config__.show()
