"""A scorer's function that hangs, starts processes, gives huge numbers, or scores too few rows."""

import os
import textwrap
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from finetune_api.reasons import JobError
from finetune_trainer.agent.logs import Logs
from finetune_trainer.agent.supervisor import Supervisor
from finetune_trainer.run.questions import Question
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.runtime.redaction import SecretFilter
from finetune_trainer.scoring import function_scorer
from tests.support.environment import ROOT
from tests.support.evaluating import complete, job_named, scorers_of

FUNCTION = {"type": "function", "uri": "./score.py", "function": "mine"}
PROGRAM = """
import sys
sys.path.insert(0, {root!r})
from finetune_api.status.reports import Outcome
from finetune_trainer.process.child import run_as_child
from finetune_trainer.run.questions import Question
from tests.support.evaluating import scorers_of
def work(channel):
    scorers = scorers_of({{"scorers": [{scorer}]}}, {{"./score.py": {code!r}}})
    (channel.config / "stall-seconds").write_text("{seconds}")
    scorers.check([Question(prompt="q")], {{}}, tries_the_judge=False)
    return Outcome(kind="Prepared")
run_as_child("prepare", work)
"""


def supervised(folder, program):
    (folder / "stall-seconds").write_text("120")
    channel = AgentChannel(folder, folder, os.getpid())
    return Supervisor(job_named("run"), channel, Logs(channel, SecretFilter({})), 0).run("prepare", ["-c", program])


def tried(folder, body, seconds):
    code = "import subprocess, time\ndef mine(completions):\n" + textwrap.indent(body, "    ")
    return supervised(folder, PROGRAM.format(root=str(ROOT), scorer=FUNCTION, code=code.encode(), seconds=seconds))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_function_that_hangs_while_it_prints_and_writes_is_stopped_and_named(folder):
    busy = "for _ in range(600): print('x' * 9999); open('out', 'w').write('x' * 99999); time.sleep(0.1)"
    failure = tried(folder, busy, seconds=2).failure
    assert failure.reason == "ScorerFailed"
    assert failure.message.startswith("evaluation.scorers[0]: mine has not returned in 2 s, and was stopped.")


def test_printing_is_no_progress_in_any_process(folder):
    program = """
import time
from finetune_trainer.process.child import run_as_child
def work(channel):
    (channel.config / "stall-seconds").write_text("3")
    for _ in range(600):
        print("x" * 20000)
        time.sleep(0.1)
run_as_child("prepare", work)
"""
    assert supervised(folder, program).failure.reason == "Stalled"


def test_the_processes_that_a_function_starts_end_with_it(folder):
    body = (
        "ways = [{}, {'start_new_session': True}, {'env': {}}]\n"
        "open('pids', 'w').write(' '.join(str(subprocess.Popen(['/bin/sleep', '90'], **each).pid) for each in ways))\n"
        "return [1]"
    )
    assert tried(folder, body, seconds=120).kind == "Prepared"
    pids, alive = Path("pids").read_text().split(), []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            psutil.wait_procs([process := psutil.Process(int(pid))], timeout=1)
            alive += [pid] * (process.status() != psutil.STATUS_ZOMBIE)
    assert (len(pids), alive) == (3, [])


def test_a_number_too_large_to_average_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(function_scorer, "PAUSES", (0,))
    code = {"./score.py": b"def mine(completions): return [1e308]"}
    scorers = scorers_of({"scorers": [FUNCTION]}, code)
    with pytest.raises(JobError, match=r"mine returned 1e\+308\. Return numbers between"):
        scorers.check([Question(prompt="q")], {}, tries_the_judge=False)


def test_a_rule_on_a_field_that_few_rows_have_is_refused_before_training():
    evaluation = {"scorers": [{"type": "json"}], "gate": [{"metric": "json/fields/rare", "atLeast": 0.5}]}
    questions = [Question(prompt="q", expected='{"rare": 1}' if row < 3 else "{}") for row in range(50)]
    with pytest.raises(JobError, match="applies to 3 of the 50 eval rows, and a rule needs 10"):
        scorers_of(evaluation).check(questions, {}, tries_the_judge=False)


def test_a_gate_does_not_hold_on_one_row(here, ranks):
    Path("score.py").write_text("def mine(completions): return [1] + [None] * (len(completions) - 1)")
    job = job_named("run", evaluation={"scorers": [FUNCTION], "gate": [{"metric": "mine", "atLeast": 1}]})
    assert "mine scored 1 of 7 rows, and a rule needs 7" in complete(ranks, job).result.failed_gate.message
