"""Prepare under the cpu lock, then training under the Gaudi lock, with a stand-in bridge."""

import shutil
import subprocess
from functools import cache

import pytest

from tests.support import gaudi_runs
from tests.support.environment import ROOT
from tests.support.run_folders import losses, metrics, weights_of
from tests.support.tiny_model import load_weights

pytestmark = pytest.mark.scenario(name="gaudi")

CPU = {"compute": {"accelerator": "cpu", "deviceMemory": None}}
SAMPLES = {"output": {"samples": [{"prompt": "say red"}]}}
# The tutorials' settings, on a tiny model.
RECIPE = {
    "dataset": {"packing": "wrapped", "maxLength": 32, "lossOn": "all"},
    "lora": {"r": 8, "dropout": 0.1, "targetModules": ["q_proj", "v_proj"]},
    "training": {"precision": "bf16"},
    "compute": {"gaudiMode": "lazy", "devicesPerNode": 2, "gradientCheckpointing": True},
}


@cache
def gaudi_python():
    return subprocess.check_output([ROOT / "scripts/install-gaudi-python.sh"], text=True).strip()


def train(*arguments):
    return gaudi_runs.train(*arguments, python=gaudi_python())


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    return tmp_path_factory.mktemp("references")


@pytest.fixture
def assert_as_on_a_cpu(here, job_file, references):
    """Against the plain CPU path under the cpu lock, where each kind of run is made once."""

    def check(name, kind, changes):
        if not (references / kind).exists():
            gaudi_runs.train(here, job_file, kind, changes, CPU)
            shutil.copytree(here / "runs" / kind, references / kind)
        ours, theirs = here / "runs" / name, references / kind
        for key in ("loss", "evalLoss", "gradNorm"):
            assert losses(ours, key) == pytest.approx(losses(theirs, key), abs=1e-3)
        weights = load_weights(weights_of(ours))  # under ZeRO-2, with a second copy of the tied embeddings
        assert max(abs(weights[key] - each).max() for key, each in load_weights(weights_of(theirs)).items()) < 2e-3

    return check


def test_the_cpu_path_trains_the_same_under_this_lock(here, job_file, assert_as_on_a_cpu):
    _, calls = train(here, job_file, "run", CPU)
    assert not calls
    assert_as_on_a_cpu("run", "full", {})


@pytest.mark.parametrize("mode", ["eager", "lazy", "compile"])
def test_each_mode_trains_as_a_cpu_does(here, job_file, assert_as_on_a_cpu, mode):
    compute = {"gaudiMode": mode, "gradientCheckpointing": True}
    outcome, calls = train(here, job_file, "run", {"compute": compute}, SAMPLES)
    assert_as_on_a_cpu("run", "full", {})
    assert ("mark_step" in calls) == (mode == "lazy")
    assert len(calls.get("hpu_backend", [])) == 3 * (mode == "compile")  # attention, MLP and norm, for all layers
    assert {"FusedSDPA", "FusedAdamW", "FusedClipNorm"} <= calls.keys()
    assert outcome.result.samples[0].after != outcome.result.samples[0].before


@pytest.mark.parametrize(
    ("mode", "deepspeed"),
    [
        ("lazy", {"stage": 3, "config": {"zero_optimization": {"sub_group_size": 5000}}}),
        ("compile", {"stage": 3}),
        ("eager", {"stage": 2, "offload": "optimizer"}),
    ],
)
def test_zero_trains_as_a_cpu_does(here, job_file, assert_as_on_a_cpu, mode, deepspeed):
    _, calls = train(
        here, job_file, "run", {"compute": {"gaudiMode": mode, "devicesPerNode": 2}, "deepspeed": deepspeed}
    )
    assert_as_on_a_cpu("run", "full", {})
    assert calls["init_process_group"] == [{"backend": "hccl"}] * 2
    assert "FusedClipNorm" not in calls
    assert ("hpu_backend" in calls) == (mode == "compile")
    assert ("FusedAdamW" in calls) == ("offload" not in deepspeed)


def test_packed_rows_do_not_see_each_other(here, job_file, assert_as_on_a_cpu):
    changes = {"dataset": {"packing": "whole", "maxLength": 64}, "lora": {}}
    _, calls = train(here, job_file, "run", changes, {"compute": {"gaudiMode": "lazy"}})
    assert any(each["masked"] for each in calls["FusedSDPA"])
    assert_as_on_a_cpu("run", "packed", changes)


def test_a_run_that_began_on_a_cpu_goes_on_unchanged(here, job_file, assert_as_on_a_cpu):
    gaudi_runs.train(here, job_file, "run", CPU, {"checkpoints": {"everySteps": 3}})
    (here / "runs/run/result.json").unlink()
    for folder in ("model", "checkpoints/step-6"):
        shutil.rmtree(here / "runs/run" / folder)
    _, calls = train(here, job_file, "run")
    assert len(calls["FusedAdamW"]) == 3
    assert_as_on_a_cpu("run", "full", {})


@pytest.mark.parametrize(("stage", "attention"), [(0, "auto"), (3, "flash")])
def test_the_recipes_settings_learn_in_bf16(here, job_file, stage, attention):
    outcome, calls = train(
        here, job_file, "run", RECIPE, {"deepspeed": {"stage": stage}, "compute": {"attention": attention}}
    )
    assert outcome.result.eval_loss < outcome.result.base_eval_loss
    assert {each["dtype"] for each in calls["FusedSDPA"]} == {"torch.bfloat16"}
    assert metrics(here / "runs/run")[-1]["peakMemoryBytes"] == 123_456_789
