"""The run folder and the inputs are checked, not trusted."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from finetune_api.protocol.job_file import SECRET_PREFIX
from finetune_api.reasons import JobError
from finetune_api.status.reports import Failure
from finetune_trainer.agent.roles import with_its_true_cause
from finetune_trainer.report.run_report import run_report
from finetune_trainer.run.folder import RunFolder
from tests.support import networks
from tests.support.forked_ranks import outcome_of
from tests.support.local_runs import finish, start
from tests.support.run_folders import losses
from tests.support.specs import env
from tests.support.tiny_model import largest_difference, load_weights, pairs, write_jsonl

FAULTY = {"uri": "./faulty", "trustRemoteCode": True}
SHORT = {"training": {"maxSteps": 4, "globalBatchSize": 4, "learningRate": 0.01}, "checkpoints": {"everySteps": 2}}
SHORT |= {"lora": {}, "reporting": {"everySteps": 1}}


@pytest.fixture
def run(here):
    return here / "runs/run"


@pytest.fixture
def train(ranks, job_file):
    return lambda after_prepare=lambda: None, variables=(), **changes: outcome_of(
        ranks(job_file(**SHORT | changes), after_prepare, **dict(variables))
    )


@pytest.fixture
def halfway(train, run, here):
    """A run that has lost all after its checkpoint of step 2. Gives the adapter that it had ended with."""
    assert train().kind == "Succeeded"
    (run / "result.json").unlink()
    shutil.rmtree(run / "checkpoints/step-4")
    return (run / "adapter").rename(here / "undisturbed")


def replace_the_data():
    write_jsonl(Path("train.jsonl"), pairs(11, seed=5))


def as_an_earlier_release_wrote_it(run):
    record = json.loads((run / "run.json").read_text())
    for field in ("warnings", "warmupSteps", "preparedFiles", "tookNewInputs"):
        record.pop(field, None)
    (run / "run.json").write_text(json.dumps(record))


def reasons(warnings):
    return [each.reason for each in warnings]


def test_data_that_is_replaced_before_any_checkpoint_is_taken(train, prepare):
    failure = train(after_prepare=replace_the_data).failure
    assert failure.reason == "InputsChanged"
    assert "behind dataset have changed" in failure.message
    prepared = prepare(**SHORT)
    assert prepared.facts.rows == 11
    assert "InputsChanged" not in reasons(prepared.warnings)
    assert train().kind == "Succeeded"


def test_data_that_is_replaced_after_a_checkpoint_is_ignored_with_a_warning(train, prepare, halfway, run, job_file):
    replace_the_data()
    assert "InputsChanged" in reasons(prepare(**SHORT).warnings)
    assert "InputsChanged" in reasons(train().warnings)
    assert largest_difference(run / "adapter", halfway) == 0
    folder = RunFolder(job_file(**SHORT))
    folder.write_result(folder.result())  # as publishing does
    assert "InputsChanged" in [each["reason"] for each in json.loads((run / "result.json").read_text())["warnings"]]
    assert "InputsChanged" in reasons(prepare(**SHORT).warnings)
    assert "ignores the new" in run_report(folder, str).decode()


def test_a_checkpoint_does_not_go_on_with_another_base_model(train, halfway, here):
    failure = train(after_prepare=lambda: shutil.copy(here / "base/config.json", here / "model/more.json")).failure
    assert (failure.reason, "Put them back" in failure.message) == ("InvalidModel", True)


def test_a_result_that_is_gone_is_delivered_again_or_else_named(train, prepare, run, here):
    first = train().result
    (run / "adapter").rename(here / "first")
    assert train().result == first
    assert largest_difference(run / "adapter", here / "first") == 0

    (run / "adapter/adapter_model.safetensors").write_bytes(b"cut")
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(JobError, match=r"adapter_model\.safetensors has 3 bytes.*no checkpoint is left") as raised:
        prepare(**SHORT)
    assert raised.value.reason == "RunFolderDamaged"
    assert (run / "result.json").exists()


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_prepared_files_that_are_damaged_are_made_again_only_from_the_same_rows(train, prepare, halfway, run):
    failure = train(after_prepare=lambda: flip_a_byte(run / "prepared/train.arrow")).failure
    assert (failure.reason, "prepared/train.arrow has changed" in failure.message) == ("RunFolderDamaged", True)
    assert train().kind == "Succeeded"
    assert largest_difference(run / "adapter", halfway) == 0

    (run / "result.json").unlink()
    as_an_earlier_release_wrote_it(run)
    shutil.rmtree(run / "prepared")
    assert prepare(**SHORT).report.latest_checkpoint == 4
    shutil.rmtree(run / "prepared")
    replace_the_data()
    with pytest.raises(JobError, match="prepared/ is gone, and the inputs no longer give the rows"):
        prepare(**SHORT)
    (run / "run.json").unlink()
    with pytest.raises(JobError, match=r"run\.json is gone"):
        prepare(**SHORT)


def test_a_run_folder_that_is_removed_under_a_pod_is_named_and_blocks_no_retry(prepare, job_file, run):
    prepare()
    folder = RunFolder(job_file())
    folder.take_hold()
    shutil.rmtree(run)
    folder.store.write("logs/attempt-1/rank-0.log", b"its last words")
    with pytest.raises(JobError, match="everything is gone", check=lambda error: error.reason == "RunFolderDamaged"):
        folder.check_hold()
    assert prepare().kind == "Prepared"


def test_another_tools_logs_are_no_leftovers(prepare, run):
    (run / "logs/monday").mkdir(parents=True)
    (run / "logs/monday/out.log").write_text("step 1")
    with pytest.raises(JobError, match="is no run folder"):
        prepare()


def test_a_crash_is_put_down_to_a_folder_that_is_read_only_or_damaged(prepare, job_file, run, monkeypatch):
    def read_only(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    prepare()
    crash, folder = Failure(reason="Crashed", message="SafetensorError"), RunFolder(job_file())
    assert with_its_true_cause(crash, folder) == crash
    monkeypatch.setattr(os, "fsync", read_only)
    failure = with_its_true_cause(crash, folder)
    assert (failure.reason, "The volume is read-only" in failure.message) == ("OutputNotWritable", True)
    shutil.rmtree(run / "prepared")
    assert with_its_true_cause(crash, folder).reason == "RunFolderDamaged"


@pytest.mark.long
def test_a_run_whose_folder_is_removed_at_a_step_says_so_and_can_be_run_again(here):
    (here / "slow").write_text("0.3")
    changes = {"model": FAULTY, "env": env(CUES=here)}
    process = start(here, "removed", **changes)
    assert any("step 2/12" in line for line in process.stderr)
    (here / "runs/removed").rename(here / "away")
    log = finish(process, code=1)
    assert log.splitlines()[-1].startswith("RunFolderDamaged: ")
    assert log.count("everything is gone") == 1
    (here / "slow").unlink()
    assert finish(start(here, "removed", **changes))["steps"] == 12


@pytest.mark.long
def test_a_volume_that_turns_read_only_at_a_step_is_named(here):
    (here / "slow").write_text("0.3")
    (runs := here / "runs").mkdir()
    with networks.machine() as (_, enter):
        networks.run(enter, f"mount -t tmpfs none {runs}")
        process = start(here, "frozen", within=enter, model=FAULTY, env=env(CUES=here))
        assert any("step 2/12" in line for line in process.stderr)
        networks.run(enter, f"until mount -o remount,ro {runs}; do sleep 0.05; done")
        last_line = finish(process, code=1).splitlines()[-1]
    assert last_line.startswith("OutputNotWritable: ")
    assert "The volume is read-only" in last_line


def test_a_secret_in_the_spec_reaches_no_file_of_the_run(train, prepare, run, monkeypatch):
    variables = {f"{SECRET_PREFIX}0": (secret := "hunter2-hunter2")}
    monkeypatch.setenv(f"{SECRET_PREFIX}0", secret)
    changes = {
        "output": {"samples": [{"prompt": f"say {secret}"}]},
        "trigger": secret,
    }
    assert train(variables=variables, **changes).result.samples[0].before is not None
    assert [path for path in run.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()] == []
    assert prepare(**SHORT | changes).result.samples[0].prompt == "say ***"
    with pytest.raises(JobError, match="differs in trigger"):
        prepare(**SHORT | changes | {"trigger": "hunter3-hunter3"})


def adapter_has_moved(run):
    return any(weight.any() for name, weight in load_weights(run / "adapter").items() if "lora_B" in name)


def test_a_run_of_one_step_learns(train, run):
    assert train(training={"learningRate": 0.01, "epochs": 1}).warnings == []
    assert losses(run, "learningRate") == {1: 0.01}
    assert adapter_has_moved(run)


def test_a_folder_of_an_earlier_release_keeps_its_warm_up_and_is_told_what_that_cost(train, run):
    outcome = train(
        after_prepare=lambda: as_an_earlier_release_wrote_it(run), training={"learningRate": 0.01, "epochs": 1}
    )
    assert losses(run, "learningRate") == {1: 0}
    assert not adapter_has_moved(run)
    assert reasons(outcome.warnings) == ["NothingLearned"]


@pytest.mark.parametrize(
    ("training", "steps", "warmup"),
    [
        ({}, 3, 0),
        ({}, 4, None),
        ({"warmupRatio": 0.5}, 8, None),
        ({"warmupSteps": 9}, 8, None),
        ({"warmupSteps": 9}, 1, 0),
    ],
)
def test_only_a_warm_up_that_would_be_wasted_is_left_out(job_file, training, steps, warmup):
    from finetune_trainer.methods.trl_config import warmup_of_a_short_run

    assert warmup_of_a_short_run(job_file(training=training).spec, steps) == warmup


@pytest.mark.parametrize(("dataset", "words"), [({"eval": {"rows": 7}}, "eval loss rose"), ({}, "training loss rose")])
def test_a_model_that_ends_worse_is_warned_of(train, job_file, dataset, words):
    changes = {"lora": None, "dataset": dataset, "training": {"maxSteps": 4, "globalBatchSize": 4, "learningRate": 3}}
    (warning,) = train(**changes).warnings
    assert (warning.reason, words in warning.message) == ("ModelGotWorse", True)
    assert warning in RunFolder(job_file(**SHORT | changes)).result_warnings()
