"""A run whose rows share their starts has the losses of one that computes every row whole."""

import re

import pytest

from finetune_trainer.run.progress import read_metrics
from tests.support.gpu_runs import IN_FP32, LORA, on, trainer_in
from tests.support.preferences import DPO, GRPO
from tests.support.run_folders import cut_back_to

WITH_A_BRIEF = {"dataset": {"systemPrompt": " ".join(["say red green blue done"] * 6)}}
PADDED = {"compute": {"attention": "sdpa"}}
ON_A_CPU = {"compute": {"accelerator": "cpu"}}
RECOMPUTED = {"compute": {"gradientCheckpointing": True, "microBatchSize": 2}}
long = pytest.mark.long


@pytest.fixture
def train(here, ranks, job_file):
    return trainer_in(here, ranks, job_file)


def course_of(ended):
    return [each or 0 for line in read_metrics(ended.folder) for each in (line.loss, line.grad_norm, line.eval_loss)]


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param((LORA, ON_A_CPU), id="sft"),
        pytest.param((on(2, 3), RECOMPUTED), id="sft, stage 3, recomputed"),
        pytest.param((DPO, LORA, ON_A_CPU), id="dpo"),
        pytest.param((GRPO, LORA, ON_A_CPU), id="grpo"),
        pytest.param(({"dataset": {"lossOn": "all"}}, ON_A_CPU), id="a start that is learned"),
        pytest.param((LORA, on(2, 0)), id="learned logits, ddp", marks=long),
        pytest.param((DPO, on(2, 2), RECOMPUTED), id="dpo, stage 2", marks=long),
        pytest.param((GRPO, on(2, 3), RECOMPUTED), id="grpo, stage 3", marks=long),
        pytest.param((GRPO, {"training": {"extraArgs": {"beta": 0.1}}}), id="grpo with a reference", marks=long),
        pytest.param(({"training": {"extraArgs": {"loss_type": "dft"}}},), id="another loss", marks=long),
        pytest.param(({"training": {"extraArgs": {"label_smoothing_factor": 0.1}}},), id="smoothed", marks=long),
        pytest.param(({"dataset": {"packing": "whole"}},), id="packed", marks=long),
    ],
)
def test_the_losses_are_those_of_whole_rows(train, changes):
    shared, whole = (
        train(WITH_A_BRIEF, IN_FP32, *changes, more, name=name) for name, more in [("a", {}), ("b", PADDED)]
    )
    assert shared.reasons["sharedStarts"] is None
    assert whole.reasons["sharedStarts"] == "The rows are padded."
    assert course_of(shared) == pytest.approx(course_of(whole), abs=2e-4, rel=2e-4)
    assert max(line.grad_norm or 0 for line in read_metrics(shared.folder)) > 0


def test_a_checkpoint_of_whole_rows_goes_on_with_shared_starts(train):
    whole = train(WITH_A_BRIEF, IN_FP32, LORA, PADDED)
    cut_back_to(whole.folder, 2)
    resumed = train(WITH_A_BRIEF, IN_FP32, LORA)
    assert resumed.reasons["sharedStarts"] is None
    assert resumed.losses == pytest.approx(whole.losses, abs=1e-4)


def test_they_work_in_one_kernel_and_in_compiled_layers(train):
    changes = (WITH_A_BRIEF, LORA, {"training": {"precision": "bf16"}})
    fast = train(*changes, {"compute": {"compile": True}}, within="compiler_that_needs_alignment", name="fast")
    assert [fast.reasons[each] for each in ("sharedStarts", "oneKernelAttention", "compile")] == [None] * 3
    assert "does not compile" not in fast.log
    assert fast.losses == pytest.approx(train(*changes, PADDED).losses, rel=2e-2)


def test_a_micro_batch_does_not_wait_for_the_device(train):
    ended = train(WITH_A_BRIEF, LORA, IN_FP32, within="second_device")
    assert ended.reasons["sharedStarts"] is None
    assert set(re.findall("Waits of a micro batch: (.*)", ended.log)) == {"[]"}


@pytest.mark.parametrize(
    ("changes", "reason"), [((), "too little in common"), ((WITH_A_BRIEF, {"lora": {"dropout": 0.1}}), "Dropout")]
)
def test_the_status_says_why_nothing_is_shared(train, changes, reason):
    assert reason in train(*changes, {"training": {"maxSteps": 1}}).reasons["sharedStarts"]
