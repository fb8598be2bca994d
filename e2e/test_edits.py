"""Edits of WHAT, HOW and WHEN, on one job that is kept slow until each has been made."""

import pytest

from e2e.support.kubectl import eventually, scale_operator
from tests.support.run_folders import checkpoint_steps, losses

pytestmark = pytest.mark.long
TRAINING = {"maxSteps": 200, "globalBatchSize": 2}


@pytest.fixture(scope="module")
def job(project):
    job = project.start_faulty("edited", slow=0.5, training=TRAINING, runName="v1")
    job.passes_step(1)
    return job


def test_an_edit_of_when_restarts_nothing(job):
    (pod,) = job.pods()
    job.edit(backoffLimit=7, stallSeconds=500, maxRunSeconds=5000)
    status = job.reaches("Running")
    job.passes_step(status["progress"]["step"] + 1)
    assert [each["metadata"]["uid"] for each in job.pods()] == [pod["metadata"]["uid"]]
    assert job.children("configmaps")[0]["data"]["stall-seconds"] == "500"


def test_max_run_seconds_saves_before_it_fails(job):
    job.edit(maxRunSeconds=1)
    status = job.reaches("Failed", "DeadlineExceeded")
    assert status["checkpoints"]["latest"]["step"] == status["progress"]["step"] == checkpoint_steps(job.folder())[-1]
    assert job.children("pods") == []


def test_an_edit_of_how_resumes_the_same_run_even_when_it_ends_with_the_operator_down(job):
    saved = job.status()["checkpoints"]["latest"]["step"]
    job.edit(maxRunSeconds=None, compute={"nodes": 2})
    assert f"resumed from step {saved}" in job.passes_step(saved + 1)["message"]

    folder = job.folder()
    scale_operator(0)
    job.hurry()
    eventually((folder / "result.json").exists)
    eventually(lambda: all(pod["status"]["containerStatuses"][0]["restartCount"] for pod in job.pods()))
    scale_operator(2)

    status = job.reaches("Succeeded", "Completed")
    assert (status["run"]["name"], status["run"]["attempt"], status["run"]["lostSteps"]) == ("v1", 2, 0)
    assert list(losses(folder)) == list(range(1, 201))


def test_an_edit_of_how_after_success_does_nothing(job):
    job.edit(compute={"nodes": 1})
    assert job.reaches("Succeeded")["run"]["attempt"] == 2
    assert job.children("pods") == []


def test_an_edit_of_what_under_the_same_run_name_is_a_conflict_that_writes_nothing(job):
    def files():
        return {path: path.stat().st_mtime_ns for path in job.folder().rglob("*")}

    before = files()
    job.edit(trigger="again")
    assert "differs in trigger" in job.reaches("Failed", "OutputConflict")["message"]
    assert files() == before


def test_the_ttl_deletes_the_object_and_keeps_the_folder(project, job):
    folder = job.folder()
    job.edit(trigger=None, ttlSecondsAfterFinished=1)
    project.kubectl("wait", "--for=delete", f"ftj/{job.name}", "--timeout=120s")
    assert (folder / "model/model.safetensors").exists()
