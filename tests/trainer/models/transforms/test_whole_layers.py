"""Under ZeRO-3, layers that are gathered whole are fused and compiled, with the same losses and fewer collectives."""

import re

import pytest
from transformers import AutoConfig, AutoModelForCausalLM

from finetune_trainer.run.progress import read_metrics
from tests.support.gpu_runs import IN_FP32, LORA, on, trainer_in

COMPILED = {"compute": {"compile": True}}
RECOMPUTED = {"compute": {"gradientCheckpointing": True}}
long = pytest.mark.long


@pytest.fixture
def train(here, ranks, job_file):
    config = AutoConfig.from_pretrained(here / "model", num_hidden_layers=6)
    AutoModelForCausalLM.from_config(config).save_pretrained(here / "model")
    return trainer_in(here, ranks, job_file)


def course_of(ended):
    return [each or 0 for line in read_metrics(ended.folder) for each in (line.loss, line.grad_norm)]


def counts_of(ended):
    """Of the last micro batch, by which DeepSpeed has learned the order of the modules."""
    found = re.findall(r"A micro batch: (\d+) collectives, (\d+) bytes, (\d+) layers held", ended.log)
    return list(map(int, found[-1]))


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param((LORA,), id="lora"),
        pytest.param((), id="full", marks=long),
        pytest.param((LORA, RECOMPUTED), id="lora, recomputed", marks=long),
        pytest.param((LORA, COMPILED), id="lora, compiled", marks=long),
        pytest.param((COMPILED, RECOMPUTED), id="full, compiled and recomputed", marks=long),
    ],
)
def test_the_losses_are_the_same_with_fewer_collectives_and_no_layer_stays_gathered(train, changes):
    plain = [each for each in changes if each is not COMPILED]
    before = train(IN_FP32, on(2, 3), *plain, name="before", within="zero_3_module_by_module counting_collectives")
    after = train(IN_FP32, on(2, 3), *changes, within="compiler_that_needs_alignment counting_collectives")
    wanted = {
        "wholeLayers",
        "learnedLogits",
        *["fusedAdapters"] * (LORA in changes),
        *["compile"] * (COMPILED in changes),
    }
    assert wanted <= {name for name, reason in after.reasons.items() if reason is None}
    assert "does not compile" not in after.log
    assert course_of(after) == pytest.approx(course_of(before), abs=1e-4, rel=1e-4)
    (collectives, moved, held), (collectives_before, moved_before, _) = counts_of(after), counts_of(before)
    print(f"Collectives: {collectives_before} to {collectives}. Bytes: {moved_before} to {moved}.")
    assert collectives < collectives_before / 2
    assert moved < 1.15 * moved_before  # the output layer, a large part of this model, is gathered once more
    assert held <= 2
