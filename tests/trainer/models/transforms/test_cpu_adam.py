"""DeepSpeed's CPU Adam, built as the image builds it, in place of torch's AdamW."""

import subprocess
import sys

import pytest
import torch

from tests.support.environment import ROOT
from tests.support.forked_ranks import forked_ranks, outcome_of
from tests.support.run_folders import losses

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, capability = tmp_path_factory.mktemp("cpu-adam"), torch.backends.cpu.get_cpu_capability()
    if capability not in ("AVX2", "AVX512"):
        pytest.skip("it is built for x86 processors")
    subprocess.run([ROOT / "trainer_image/build-cpu-adam.sh", sys.executable, folder, capability], check=True)
    return str(folder)


@pytest.fixture(scope="module")
def train():
    with forked_ranks() as function:
        yield function


@pytest.mark.parametrize("stage", [2, 3])
def test_a_run_goes_from_either_optimizer_to_the_other_with_the_same_losses(here, job_file, train, built, stage):
    def attempt(name, builds, **variables):
        training = {"maxSteps": 9, "learningRate": 0.005, "weightDecay": 0.1}
        job = job_file(training=training, deepspeed={"stage": stage, "offload": "optimizer"})
        job.run_name = name
        channel = train(job, FINETUNE_CPU_ADAM=builds, **variables)
        assert outcome_of(channel).failure is None
        return {each.name: each.applied for each in channel.report().transforms}["cpuAdam"]

    assert not attempt("stock", "nowhere")
    used = [attempt("mixed", builds, STOP_AFTER_STEP=step) for builds, step in (("nowhere", "3"), (built, "6"))]
    assert [*used, attempt("mixed", "nowhere")] == [False, True, False]
    assert losses(here / "runs/mixed") == pytest.approx(losses(here / "runs/stock"), abs=1e-4)
