"""The trainer's one entry point for the command, as a process."""

import json
import subprocess
import sys

import pytest

from finetune_api.protocol.replies import LogsEnd, Refusal, RunList, decode
from finetune_api.protocol.requests import MODULE, ListRuns, Place, Promote, ReadLogs, RunStep
from finetune_api.status.reports import Outcome


def ask(folder, request, *python_options):
    (folder / "request.json").write_text(request.model_dump_json())
    command = [sys.executable, *python_options, "-m", MODULE, f"--config={folder}", f"--state={folder}"]
    trainer = subprocess.run(command, capture_output=True, text=True, check=True)
    return list(decode(trainer.stdout.splitlines(), RunList, LogsEnd, Outcome)), trainer.stderr


@pytest.mark.parametrize(
    ("asked", "reply"), [(ListRuns(), RunList), (ReadLogs(), LogsEnd), (Promote(alias="a"), Refusal)]
)
def test_stored_runs_are_opened_with_only_a_place_and_no_torch(tmp_path, asked, reply):
    (tmp_path / "runs/run").mkdir(parents=True)
    (tmp_path / "place.json").write_text(Place(output=f"{tmp_path}/runs", run="run").model_dump_json())
    replies, imports = ask(tmp_path, asked, "-X", "importtime")
    assert list(map(type, replies)) == [reply]
    assert not {"torch", "psutil"} & {line.rpartition("|")[2].strip() for line in imports.splitlines()}


def test_a_steps_error_is_in_its_reply_alone_since_the_command_prints_it(here, job_file):
    (here / "job.json").write_text(json.dumps(job_file(cache={"uri": "./train.jsonl/cache"}).to_json()))
    (here / "stall-seconds").write_text("60")
    (outcome,), log = ask(here, RunStep(step="prepare"))
    assert (outcome.failure.reason, outcome.failure.log_tail) == ("OutputNotWritable", None)
    assert outcome.failure.message not in log
