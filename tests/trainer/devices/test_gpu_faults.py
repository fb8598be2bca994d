"""Faults that would show only on GPUs fail here too. Each check is also given a planted fault, which it must catch."""

import re

import pytest
import torch
from safetensors.torch import load_file

from tests.support.families import Family
from tests.support.gpu_runs import IN_FP32, LORA, on, trainer_in
from tests.support.preferences import DISTILL, DPO, GRPO, KTO, build_teacher
from tests.support.run_folders import cut_back_to

COMPILED = {"compute": {"compile": True}}
ODD_SIZES = {"model": {"uri": "./odd-sizes"}}
long = pytest.mark.long


@pytest.fixture
def train(here, ranks, job_file):
    return trainer_in(here, ranks, job_file)


@pytest.fixture
def odd_sizes(here):
    """Apertus has weights of one value, after which no other is aligned."""
    Family("apertus", "llama3").build(here / "odd-sizes")


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({"model": {"quantization": "4bit"}} | LORA, id="qlora"),
        pytest.param({"lora": {"modulesToSave": ["lm_head", "norm"]}}, id="whole modules"),
        pytest.param({"model": {"quantization": "8bit"}} | LORA | DPO, id="dpo on 8 bits", marks=long),
    ],
)
def test_small_updates_in_bf16_are_not_lost_to_rounding(train, changes):
    ended = train(changes, {"training": {"precision": "bf16", "learningRate": 1e-5, "scheduler": "constant"}})
    assert ended.failure is None, ended.log
    checkpoints = ended.folder.local / "checkpoints"
    before, after = (load_file(checkpoints / f"step-{step}/adapter_model.safetensors") for step in (2, 4))
    assert {each.dtype for each in after.values()} == {torch.float32}
    assert min((after[name] != before[name]).float().mean() for name in after) > 0.9


@pytest.mark.parametrize("method", [{}, DPO, KTO, GRPO, DISTILL], ids=["sft", "dpo", "kto", "grpo", "distill"])
def test_each_method_trains_and_resumes_on_a_device_that_is_not_the_cpu(train, here, method):
    build_teacher(here)
    changes = (method, LORA, IN_FP32, {"output": {"samples": [{"prompt": "say red"}]}})
    whole = train(*changes, within="second_device")
    assert whole.reasons["fusedAdapters"] is None
    cut_back_to(whole.folder, 2)
    resumed = train(*changes, within="second_device")
    assert resumed.failure is None, resumed.log
    assert resumed.losses == pytest.approx(whole.losses, abs=1e-5)


def test_an_evaluation_answers_on_a_device_that_is_not_the_cpu(train):
    changes = (LORA, IN_FP32, {"evaluation": {"scorers": [{"type": "exactMatch"}], "maxNewTokens": 3}})
    train(*changes)
    ended = train(*changes, within="second_device", program="evaluation")
    assert ended.failure is None, ended.log
    assert ended.channel.report().progress.answers == 21


def test_a_tensor_that_is_left_on_the_host_is_caught(train):
    ended = train(LORA, IN_FP32, within="second_device tensor_left_on_the_host")
    assert "to be on the same device" in ended.failure.message


@pytest.mark.parametrize(
    ("fault", "waits"), [("", "[]"), ("value_read_back", "['aten._local_scalar_dense.default in <lambda>']")]
)
def test_a_micro_batch_of_sft_waits_for_the_device_only_if_a_value_is_read_back(train, fault, waits):
    ended = train(LORA, IN_FP32, within=f"second_device {fault}")
    assert set(re.findall("Waits of a micro batch: (.*)", ended.log)) == {waits}


def test_ranks_that_make_different_collectives_are_caught(train):
    ended = train(on(2, 0), within="ranks_that_exchange_different_things")
    assert "Detected mismatch between collectives" in ended.log
    assert ended.failure


def test_a_weight_that_zero_3_has_released_is_not_there(train):
    assert "IndexError" in train(on(2, 3), within="weight_used_outside_its_module").failure.message


@pytest.mark.parametrize(
    ("layout", "changes", "compiler"),
    [
        pytest.param(on(2, 0), LORA, "compiler_that_needs_alignment", id="ddp"),
        pytest.param(on(2, 2), ODD_SIZES, "compiler_that_needs_alignment", id="zero-2"),
        pytest.param(on(2, 1), ODD_SIZES, "compiler_that_needs_alignment", id="zero-1", marks=long),
        pytest.param(on(2, 3), LORA, "compiler_that_needs_alignment", id="zero-3", marks=long),
        pytest.param(on(2, 0), {"lora": {"dropout": 0.2}}, "", id="ddp with dropout, by inductor", marks=long),
        pytest.param(on(2, 2), ODD_SIZES, "", id="zero-2, by inductor", marks=long),
    ],
)
def test_compiled_layers_on_two_ranks_give_the_losses_of_plain_ones(train, odd_sizes, layout, changes, compiler):
    compiled, plain = train(layout, changes, COMPILED, within=compiler), train(layout, changes, name="plain")
    assert compiled.reasons["compile"] is None
    assert "does not compile" not in compiled.log
    assert compiled.losses == pytest.approx(plain.losses, rel=0.01)


def test_compiled_layers_on_weights_that_are_not_aligned_are_caught(train, odd_sizes):
    ended = train(
        on(1, 2), ODD_SIZES, COMPILED, within="compiler_that_needs_alignment weights_packed_with_no_alignment"
    )
    assert "misaligned address" in ended.failure.message


@pytest.mark.parametrize(
    ("fault", "left_out"),
    [
        ("illegal_access_of_fused_adapters", {"fusedAdapters"}),
        ("illegal_access_of_fused_adapters_in_a_step", {"oneKernelAttention", "fusedAdapters", "learnedLogits"}),
    ],
)
def test_after_an_illegal_access_the_next_attempt_leaves_the_transform_out(train, fault, left_out):
    first, second = train(LORA, within=fault), train(LORA, within=fault)
    assert (first.failure.reason, "Dropped" in first.log) == ("Crashed", False)
    assert {name for name, reason in second.reasons.items() if "broke the device" in (reason or "")} == left_out
