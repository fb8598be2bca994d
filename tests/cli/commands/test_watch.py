import io
import json
import re
import sys

import pytest
from rich.console import Console

from finetune_cli.display.dashboard import Dashboard
from finetune_cli.display.job_history import JobHistory
from finetune_cli.display.loss_plot import loss_plot
from finetune_operator.job import read_job
from tests.support.watched_jobs import HOSTILE, PLAN, RESULT, RUN, SPELLED_OUT, job, progress, training_pod

SUCCEEDED = {"phase": "Succeeded", "reason": "Completed", "message": "Done.", "result": RESULT}


def once_watched(api, *statuses):
    def operator(method, plural, query):
        if plural == "finetunejobs" and "watch" in query:
            for status in statuses:
                api.patch(plural, "job", {"status": status}) if status else api.remove(plural, "job")

    api.on_request = operator


def post_event(api, about, reason, message):
    event = {"metadata": {"name": reason}, "reason": reason, "message": message}
    api.put("events", event | {"involvedObject": {"uid": about["metadata"]["uid"]}})


def test_in_a_pipe_each_change_is_one_plain_line(api, command):
    body = api.put("finetunejobs", job(reason="Training", message=HOSTILE, plan=PLAN))
    post_event(api, body, "Disrupted", "Pod a\nwas evicted.")
    post_event(api, body, "Training", HOSTILE)
    once_watched(api, {"progress": progress(1, 3.0)}, {"startTime": "x"}, {"progress": progress(2, 2.0)}, SUCCEEDED)
    code, output, _ = command("watch", "job")
    assert code == 0
    assert [re.sub(r"^\S+Z ", "", line) for line in output.splitlines()] == [
        "Disrupted: Pod a was evicted.",
        "Plan: ZeRO stage 3, micro batch 2 x 4, 8.0 GiB a device",
        f"Running (Training): {SPELLED_OUT}",
        "step 1/10 (10%)  loss 3.0000",
        "step 2/10 (20%)  loss 2.0000",
        "Succeeded (Completed): Done.",
        "Succeeded after 10 steps. The result is in pvc://models/out/run/model",
        "Training loss 1.500, as a mean over all steps",
    ]


def test_a_warning_is_printed_once_though_an_event_repeats_it(api, command):
    body = api.put("finetunejobs", job(warnings=[{"reason": "RowsCut", "message": HOSTILE}]))
    post_event(api, body, "RowsCut", HOSTILE)
    once_watched(api, {"progress": progress(1, 3.0)}, SUCCEEDED)
    assert re.findall(r"Z (.*RowsCut.*)", command("watch", "job")[1]) == [f"Warning RowsCut: {SPELLED_OUT}"]


def test_an_eval_loss_from_an_earlier_step_names_that_step(api, command):
    api.put("finetunejobs", job())
    stale = progress(1, 3.0) | {"evalLoss": 5.0, "evalStep": 0}
    fresh = progress(2, 2.0) | {"evalLoss": 2.5, "evalStep": 2}
    once_watched(api, {"progress": stale}, {"progress": fresh}, SUCCEEDED)
    output = command("watch", "job")[1]
    assert re.findall(r"eval loss .*", output) == ["eval loss 5.0000 at step 0", "eval loss 2.5000"]


def test_a_failure_exits_1_with_the_end_of_the_log(api, command):
    failure = {"reason": "Crashed", "message": "It crashed.", "logTail": f"Traceback\n{HOSTILE}"}
    api.put("finetunejobs", job("Failed", reason="Crashed", message="It crashed.", lastFailure=failure))
    code, output, error = command("watch", "job", "-o", "json")
    assert (code, json.loads(output)["lastFailure"]) == (1, failure)
    assert f"Failed (Crashed): It crashed.\n  Traceback\n  {SPELLED_OUT}\n" in error


def test_the_verdict_from_before_an_edit_is_not_the_outcome(api, command):
    api.put("finetunejobs", job("Failed"))
    api.patch("finetunejobs", "job", {"spec": {"backoffLimit": 9}})
    once_watched(api, {"phase": "Suspended", "observedGeneration": 2}, SUCCEEDED)
    assert command("watch", "job")[0] == 0


@pytest.mark.parametrize(("statuses", "code"), [([None], 1), ([SUCCEEDED, None], 0)], ids=["early", "by its TTL"])
def test_a_job_that_is_deleted_ends_the_watch(api, command, statuses, code):
    api.put("finetunejobs", job())
    once_watched(api, *statuses)
    found, _, error = command("watch", "job")
    assert (found, "job was deleted" in error) == (code, bool(code))


def test_it_waits_out_an_api_server_that_restarts_and_needs_no_right_to_events(api, command):
    answers = ["cut", "cut", 403, 503]  # one that has just started refuses everybody

    def restart(method, plural, query):
        if plural == "finetunejobs":
            api.refusals["GET", plural] = answers.pop(0) if answers and "watch" in query else None
            if "watch" in query and not api.refusals["GET", plural]:
                api.patch(plural, "job", {"status": SUCCEEDED})

    api.put("finetunejobs", job())
    api.refusals["GET", "events"], api.on_request = 403, restart
    code, output, _ = command("watch", "job")
    assert (code, answers) == (0, [])
    assert "does not answer. Trying again." in output


def test_on_a_terminal_the_plot_goes_back_to_the_start_of_the_pods_log(api, command, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if "│" in text and api.objects["finetunejobs", "team", "job"]["status"]["phase"] == "Running":
                api.patch("finetunejobs", "job", {"status": SUCCEEDED})
            return super().write(text)

    workload = {"role": "train", "name": "a1", "size": 1, "image": "i", "createdAt": 0}
    ledger = {"what": "", "how": "", "workload": workload}
    body = api.put("finetunejobs", job(message=HOSTILE, plan=PLAN, progress=progress(5, 1.25), ledger=ledger))
    post_event(api, body, "Disrupted", HOSTILE)
    api.put("pods", training_pod("a1-0"))
    api.logs["a1-0", "trainer"] = lambda _: "[rank-0] step 1/10  loss 7.5000\n[rank-0] step 2/10  loss 4.0000\n"
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("LINES", "30")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal := Terminal())
        assert command("watch", "job")[0] == 0
    shown = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", terminal.getvalue())
    for part in ("50%  step 5/10", "7.5 │", "1.25 │", "ZeRO stage 3", f"Disrupted  {SPELLED_OUT}"):
        assert part in shown
    assert not set(shown) & set("\x1b\x07\x9b\u202e")


@pytest.mark.parametrize(("width", "height"), [(40, 12), (80, 24), (200, 60)])
def test_the_dashboard_fits_the_terminal(width, height):
    history = JobHistory(read_job(job(plan=PLAN, progress=progress(5, 1.0))))
    history.losses = {step: 1 / step for step in range(1, 5000)}
    console = Console(file=io.StringIO(), width=width, height=height)
    console.print(Dashboard(history))
    lines = console.file.getvalue().splitlines()
    assert len(lines) < height
    assert max(map(len, lines)) <= width


def test_the_plot_forgets_steps_that_are_made_again_and_an_earlier_run():
    history = JobHistory(read_job(job(progress=progress(1, 3.0))))
    for step in (2, 6, 4):
        history.update(read_job(job(progress=progress(step, 2.0))))
    assert list(history.losses) == [1, 2, 4]
    history.update(read_job(job(run=RUN | {"uri": "pvc://models/out/other"})))
    assert history.losses == {}


def test_a_falling_loss_is_drawn_from_the_top_left_to_the_bottom_right():
    lines = loss_plot({0: 3.0, 9: 0.0}, width=14, height=3, ascii_only=True).plain.splitlines()
    assert lines[:3] == ["        3 |*  ", "          | * ", "        0 |  *"]
    assert loss_plot({1: 2.0, 2: 2.0}, 14, 3, ascii_only=True).plain.splitlines()[1].endswith("|***")
