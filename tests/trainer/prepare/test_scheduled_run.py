"""Which run a scheduled job takes for its inputs."""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

import finetune
from finetune_api.identity import run_name
from finetune_api.reasons import JobError
from finetune_trainer.prepare.scheduled_run import check_inputs
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.runtime.channel import AgentChannel
from tests.support import local_runs
from tests.support.evaluating import job_named, prepare
from tests.support.run_folders import finish_without_training
from tests.support.specs import manifest


def scheduled(suffix="", **changes):
    job = job_named("", schedule="@daily", evaluation=None, **changes)
    return job.model_copy(update={"run_name": run_name(job.namespace, job.name, job.spec) + suffix})


def check(current="", is_new=False, **changes):
    pod = Path(tempfile.mkdtemp(dir="."))
    job = scheduled(current, **changes).model_copy(update={"takes_newest_run": is_new})
    (pod / "job.json").write_text(json.dumps(job.to_json()))
    return check_inputs(AgentChannel(pod, pod, os.getpid()))


def add_a_row(file="train.jsonl"):
    with Path(file).open("a") as rows:
        rows.write(json.dumps({"prompt": "one more question", "completion": "red"}) + "\n")


def test_only_a_change_of_what_is_trained_on_gives_another_folder(here):
    first, rows = check(is_new=True).run_suffix, Path("train.jsonl").read_bytes()
    assert re.fullmatch("-[0-9a-f]{10}", first)
    assert not Path("runs").exists()
    prepare(scheduled(first))
    Path("train.jsonl").write_bytes(rows)
    add_a_row("eval.jsonl")
    assert (check(first).run_suffix, check(first).is_trained) == (first, False)
    finish_without_training(RunFolder(scheduled(first)))
    assert check(first).is_trained
    assert check(is_new=True, training={"epochs": 1, "maxSteps": None}).run_suffix != first

    add_a_row()
    second = check(first).run_suffix
    assert second != first
    assert check(is_new=True).run_suffix == first  # a job that is created again waits for its time
    prepare(scheduled(second))
    Path("train.jsonl").write_bytes(rows)
    assert check(second).run_suffix == check(is_new=True).run_suffix == first

    Path("model/config.json").write_text(Path("model/config.json").read_text() + "\n")
    assert check(first).run_suffix not in (first, second)
    Path("train.jsonl").unlink()
    assert check(is_new=True).run_suffix == second
    with pytest.raises(JobError, match=r"train\.jsonl"):
        check(second)


def test_the_run_from_before_the_schedule_counts_and_a_copy_of_it_does_not(here):
    prepare(scheduled())
    assert check().run_suffix == ""
    shutil.move(folder := RunFolder(scheduled()).local, f"{folder}-backup")
    assert len(check().run_suffix) == 11


def test_rows_that_change_between_the_check_and_prepare_do_not_take_the_earlier_rows_name(here):
    first, rows = check().run_suffix, Path("train.jsonl").read_bytes()
    add_a_row()
    prepare(scheduled(first))
    assert check(first).run_suffix == first
    Path("train.jsonl").write_bytes(rows)
    assert check(first).run_suffix != first


@pytest.mark.long
def test_the_command_makes_one_run_for_each_state_of_the_rows_and_names_the_newest(here):
    settings = {"schedule": "@daily", "runName": None, "training": {"maxSteps": 2}, "output": {"keepRuns": 1}}
    (here / "job.json").write_text(json.dumps(manifest(base=local_runs.BASE, **settings)))
    first = finetune.run("job.json").uri
    assert finetune.run("job.json").uri == first
    add_a_row()
    second = finetune.run("job.json").uri
    assert [each.uri for each in finetune.runs("runs")] == [str(Path(second).parent)] != [str(Path(first).parent)]
    assert finetune.predict("job.json", "eval.jsonl", max_new_tokens=1)
