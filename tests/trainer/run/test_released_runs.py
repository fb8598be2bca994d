"""Runs that the releases left half done go on under this trainer, on their own layout and on another."""

import json
import os
import shutil
from pathlib import Path

import pytest

from finetune_api.protocol.job_file import Holder, JobFile
from finetune_api.spec import JobSpec
from finetune_trainer.prepare.folder import prepare_folder
from finetune_trainer.runtime.channel import AgentChannel
from tests.support.forked_ranks import outcome_of
from tests.support.released import RELEASED, job_of_the_second_release
from tests.support.run_folders import checkpoint_steps, losses


@pytest.mark.parametrize(
    ("name", "stage", "devices"),
    [("ddp", 0, 1), ("zero-3", 3, 2), ("zero-3", 0, 1), pytest.param("ddp", 2, 2, marks=pytest.mark.long)],
)
def test_it_ends_with_the_losses_of_the_releases_undisturbed_run(ranks, tmp_path, monkeypatch, name, stage, devices):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    written = json.loads((RELEASED / f"{name}.job.json").read_text())["spec"] | {"deepspeed": {"stage": stage}}
    spec = JobSpec.model_validate(written).with_compute(devices_per_node=devices)
    job = JobFile(name=name, run_name=name, holder=Holder(owner="new", attempt=1), spec=spec, scratch_dir="scratch")
    (saved,) = checkpoint_steps(tmp_path / "output" / name)

    channel = ranks(job)
    assert outcome_of(channel).kind == "Succeeded", channel.log("rank-0").read_text()
    assert channel.report().resumed_from == saved < 12
    undisturbed = dict(enumerate(json.loads((RELEASED / "losses.json").read_text())[name], 1))
    assert losses(tmp_path / "output" / name) == pytest.approx(undisturbed, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "stage", "devices", "tolerance", "within"),
    [
        ("cut", 0, 1, 1e-4, ""),
        ("zero-2", 2, 2, 1e-4, ""),
        ("zero-2", 0, 1, 1e-4, ""),
        pytest.param("zero-2", 3, 2, 1e-4, "", marks=pytest.mark.long),
        # It began with adapters in bf16, and goes on in fp32.
        ("qlora", 0, 1, 0.02, "dequantization_of_the_second_release"),
        ("qlora", 0, 1, 0.07, ""),  # and on base weights that are read rightly
    ],
)
def test_a_run_of_the_second_release_ends_with_its_own_losses(
    ranks, tmp_path, monkeypatch, name, stage, devices, tolerance, within
):
    layout = {"deepspeed": {"stage": stage}, "compute": {"devicesPerNode": devices}}
    job = job_of_the_second_release(name, tmp_path, monkeypatch, **layout)

    channel = ranks(job, IN_A_RANK=within)
    assert outcome_of(channel).kind == "Succeeded", channel.log("rank-0").read_text()
    assert channel.report().resumed_from == 5
    undisturbed = dict(enumerate(json.loads(Path("losses.json").read_text())[name], 1))
    assert losses(Path("output", job.run_name)) == pytest.approx(undisturbed, abs=tolerance)


def prepared(job):
    Path("job.json").write_text(json.dumps(job.to_json()))
    return prepare_folder(AgentChannel(Path.cwd(), Path.cwd(), os.getpid()))


def test_a_finished_run_that_got_worse_keeps_its_verdict(tmp_path, monkeypatch):
    outcome = prepared(job_of_the_second_release("worse", tmp_path, monkeypatch))
    assert outcome.result.eval_loss > 1.3 * outcome.result.base_eval_loss
    assert (outcome.kind, outcome.result.failed_gate) == ("Succeeded", None)
    assert "ModelGotWorse" in [each.reason for each in outcome.warnings]


def test_a_run_that_cut_rows_is_repaired_with_its_own_split_and_length(tmp_path, monkeypatch):
    job = job_of_the_second_release("cut", tmp_path, monkeypatch)
    folder = Path("output", job.run_name, "prepared")
    shutil.rmtree(folder)
    facts = prepared(job).facts
    assert (facts.truncated, facts.dropped, facts.longest_row) == (1, 1, 2048)
    for name in ("train.arrow", "eval.arrow"):
        assert (folder / name).read_bytes() == (RELEASED / "second" / folder / name).read_bytes()
