"""The commands that need a cluster, called as `kubectl finetune`."""

import json
import re
import subprocess
from contextlib import contextmanager

import pytest

from e2e.support.kubectl import eventually, kubectl

STEPS = 40


def steps_in(log):
    return [int(step) for step in re.findall(r"^\[attempt-\d/rank-0\] step (\d+)/", log, re.MULTILINE)]


@contextmanager
def in_the_background(path, *arguments):
    with path.open("w") as output:
        process = subprocess.Popen(["kubectl", "finetune", *arguments], stdout=output, stderr=subprocess.STDOUT)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.mark.long
def test_a_job_is_watched_suspended_and_resumed_and_its_logs_outlive_its_pods(project, tmp_path, kubectl_plugin):
    job = project.start_faulty("seen", slow=0.5, training={"maxSteps": STEPS})
    target = (job.name, "-n", project.namespace)
    watched, followed = tmp_path / "watch.txt", tmp_path / "logs.txt"

    def finetune(command, *options):
        return kubectl("finetune", command, *target, *options).stdout

    with (
        in_the_background(watched, "watch", *target) as watch,
        in_the_background(followed, "logs", "--follow", *target) as follow,
    ):
        job.passes_step(1)
        assert steps_in(finetune("logs"))[0] == 1
        answer = finetune("suspend", "--wait")
        saved = job.reaches("Suspended")["checkpoints"]["latest"]["step"]
        assert answer == f"seen is suspended, with a checkpoint of step {saved}.\n"
        assert job.pods() == []
        job.hurry()
        assert finetune("resume") == "seen is resumed.\n"
        job.reaches("Succeeded")
        assert watch.wait(30) == 0, watched.read_text()
        assert follow.wait(30) == 0, followed.read_text()

    for words in ("Z Plan: ", "Z Suspended: ", f"Z step {STEPS}/{STEPS} (100%)", f"Succeeded after {STEPS} steps"):
        assert words in watched.read_text()
    assert "\x1b" not in watched.read_text()
    assert sorted(steps_in(followed.read_text())) == list(range(1, STEPS + 1))

    assert job.children("pods") == []
    assert steps_in(finetune("logs")) == list(range(1, STEPS + 1))
    eventually(lambda: not job.children("pods"), 30)
    assert json.loads(finetune("watch", "-o", "json"))["result"] == job.status()["result"]

    page = (job.folder() / "report.html").read_text()
    assert "Finished." in page
    assert f">{saved}</td><td>{saved}</td><td>attempt-1</td><td>Stopped: " in re.sub(" data-heading=[^>]*", "", page)
