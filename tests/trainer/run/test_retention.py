"""Which runs output.keepRuns deletes, and that it may be killed at any point."""

import itertools
import json
import os
import shutil
import sys
from contextlib import chdir, suppress
from pathlib import Path

import pytest

from finetune_api.status.reports import Gate
from finetune_trainer.run.aliases import Alias
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.progress import ATTEMPTS
from finetune_trainer.run.records import AttemptEntry, Attempts, Origin
from finetune_trainer.run.retention import delete_old_runs, settle_a_deletion
from finetune_trainer.stores.local import LocalStore
from tests.support.evaluating import job_named, prepare
from tests.support.run_folders import finish_without_training


def job(run, keep=1, needed=(), **changes):
    found = job_named(run, evaluation=None, output={"keepRuns": keep, "alias": "latest"}, **changes)
    Path(found.scratch_dir).rmdir()
    return found.model_copy(update={"needed_runs": None if needed is None else list(needed)})


@pytest.fixture(scope="module")
def record(inputs, tmp_path_factory):
    with chdir(shutil.copytree(inputs, tmp_path_factory.mktemp("record") / "work")):
        prepare(job("run").model_copy(update={"scratch_dir": "."}))
        return RunFolder(job("run")).prepared_record()


@pytest.fixture
def add(record, tmp_path, monkeypatch):
    """Adds a run that is newer than those before it. `ending` is "passed", "gate", or that of its last attempt."""
    monkeypatch.chdir(tmp_path)
    times = itertools.count()

    def add_run(name, ending="passed", **changes):
        folder = RunFolder(job(name))
        ours = {"origin": Origin.of(folder.job, name), "created": f"{next(times):05}"}
        folder.write("run.json", record.model_copy(update=ours | changes))
        folder.store.write("checkpoints/step-1/commit.json", b"{}")
        if ending in ("passed", "gate"):
            finish_without_training(folder)
            folder.write_result(folder.result().model_copy(update={"gate": Gate(passed=ending == "passed")}))
        else:
            folder.write(ATTEMPTS, Attempts(attempts=[AttemptEntry(attempt=1, started="", ending=ending)]))
        return folder

    return add_run


def left_after(run, **options):
    assert delete_old_runs(RunFolder(job(run, **options))) == []
    return {each.name for each in Path("runs").iterdir() if not each.name.startswith(".")}


def test_the_newest_finished_or_failed_runs_stay_with_the_newest_that_passed(add):
    for name, ending in zip(
        "abcdefg", ["passed", "passed", "Diverged", "Stopped", "gate", "gate", "gate"], strict=True
    ):
        add(name, ending)
    assert left_after("g", needed=None) == set("abcdefg")
    assert left_after("g", keep=5) == set("bcdefg")
    assert left_after("g", keep=2) == set("bdfg")  # a revert can resume d
    assert left_after("f", keep=1, schedule="@daily") == set("bf")


def test_what_an_alias_the_cluster_or_another_run_needs_stays(add, record):
    for name in ("aliased", "followed", "base", "adapter", "unused"):
        folder = add(name)
    Alias(folder.output, "other").move("aliased", "", None, "promote")
    model, adapter = (record.model.model_copy(update={"uri": uri}) for uri in ("./runs/base/model", "s3://b/adapter/x"))
    add("theirs", origin=None, model=model, adapter=adapter)
    add("current")
    wanted = {"other", "aliased", "followed", "base", "adapter", "theirs", "current"}
    assert left_after("current", needed=["followed"]) == wanted


def test_only_this_jobs_own_runs_are_deleted(add):
    others = {"namespace": "other", "job": "other", "is_local": True}
    for field, value in others.items():
        add(field, origin=Origin.of(job(field), field).model_copy(update={field: value}))
    add("released", origin=None)
    shutil.copytree(add("own").local, "runs/own-backup")
    Path("runs/notes.txt").write_text("mine")
    add("current")
    assert left_after("current") == {*others, "released", "own-backup", "notes.txt", "current"}


def test_a_deletion_that_is_killed_at_any_point_leaves_a_whole_run_or_none_and_is_finished_later(add, monkeypatch):
    remove = LocalStore.remove

    def killed_at(last):
        calls = itertools.count()
        with monkeypatch.context() as patch, suppress(SystemExit):
            patch.setattr(LocalStore, "remove", lambda *each: sys.exit() if next(calls) == last else remove(*each))
            left_after("current")
            return False
        return True

    for last in itertools.count():
        for goes_back in (False, True):
            old, _ = add("old"), add("current")
            whole = set(old.store.files(""))
            if not killed_at(last):
                assert last > 4
                return
            if goes_back:
                settle_a_deletion(old)
                assert set(old.store.files("")) == (set() if last else whole)
            assert left_after("current") == {"current"}


def test_what_cannot_be_removed_is_a_warning_and_is_tried_again(add, monkeypatch):
    add("old"), add("current")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        (found,) = delete_old_runs(RunFolder(job("current")))
    assert found.reason == "RunsNotDeleted"
    assert "runs/old/checkpoints cannot be removed" in found.message
    assert left_after("current") == {"current"}


@pytest.mark.parametrize("nights", [156, pytest.param(1000, marks=pytest.mark.long)])
def test_the_disk_stays_bounded_over_many_nights(add, nights, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    counts, alias = [], None
    for night in range(nights):
        folder = add(name := f"night-{night}", ["passed", "passed", "gate", "passed", "passed", None][night % 6])
        if (result := folder.result()) and result.gate.passed:
            (alias := Alias(folder.output, "latest")).look()
            alias.move(name, folder.uri, None, "publish")
        assert len(left_after(name, keep=3, schedule="@daily")) <= 3 + 2  # with the alias, and a run under way
        counts.append(len(list(Path("runs/.aliases/latest").iterdir())))
    assert max(counts) == 100
    assert json.loads(Path("runs/latest/run.json").read_text())["origin"]["run"] == alias.look()[0]
