"""Jobs that must end Failed: with the cause in the status, and with no pod left."""

import os
import subprocess

import pytest

from e2e.support.kubectl import eventually, kill_operator, nodes, on_node
from tests.support.run_folders import checkpoint_steps, losses


def failed(job, reason):
    status = job.reaches("Failed")
    assert status["reason"] == reason, job.describe()
    assert job.children("pods") == []
    return status


@pytest.fixture(scope="module")
def jobs(project):
    """Started together, since most of each one's time goes to waiting."""
    two = {"nodes": 2}
    started = [
        project.start("missing-file", dataset={"uri": "pvc://disk/trian.jsonl"}),
        project.start("wrong-column", dataset={"columns": {"prompt": "question"}}),
        project.start("typo", podTemplate={"spec": {"nodeSelectr": {"pool": "gpu"}}}),
        project.start_faulty("rank-1", variables={"FAULT": "hang:0:2 crash:1:2"}, compute=two, backoffLimit=0),
        project.start_faulty("nan", variables={"FAULT": "nan:0:9"}, checkpoints={"everySteps": 1}),
        project.start_faulty(
            "hog", variables={"FAULT": "hog:0:1"}, compute={"memory": "2Gi", "gradientCheckpointing": True}
        ),
    ]
    return {job.name: job for job in started}


def test_a_missing_file_is_named_with_the_nearest_one(jobs):
    status = failed(jobs["missing-file"], "DatasetNotFound")
    assert status["message"] == "dataset.uri: pvc://disk/trian.jsonl does not exist. Did you mean train.jsonl?"
    assert status["run"]["attempt"] == 0
    assert not jobs["missing-file"].folder().exists()


def test_a_wrong_column_is_named_with_the_line(jobs):
    status = failed(jobs["wrong-column"], "InvalidDataset")
    assert 'line 1 has no "question". It has "prompt", "completion"; set dataset.columns.prompt' in status["message"]


def test_a_typo_in_the_pod_template_is_refused_rather_than_dropped(jobs):
    assert "nodeSelectr" in failed(jobs["typo"], "InvalidSpec")["message"]


def test_the_status_has_the_error_of_the_rank_that_crashed_while_its_peer_slept(jobs):
    failure = failed(jobs["rank-1"], "Crashed")["lastFailure"]
    assert (failure["attempt"], failure["rank"]) == (1, 1)
    assert "RuntimeError: the model broke on purpose" in failure["message"]
    assert "faulty_llama.py" in failure["logTail"]


def test_a_nan_loss_fails_at_once_and_keeps_the_last_good_checkpoint(jobs):
    status = failed(jobs["nan"], "Diverged")
    assert "at step 3" in status["message"]
    assert (status["run"]["attempt"], status["checkpoints"]["latest"]["step"]) == (1, 2)
    assert checkpoint_steps(jobs["nan"].folder()) == [1, 2]
    assert list(losses(jobs["nan"].folder())) == [1, 2]


def test_a_pod_out_of_the_memory_that_the_user_set_names_that_field(jobs):
    status = failed(jobs["hog"], "PodOutOfMemory")
    assert "compute.memory, now 2Gi" in status["message"]
    assert status["run"]["failures"] == 0


def test_an_edit_of_a_failed_job_tries_it_again(jobs):
    jobs["missing-file"].edit(dataset={"uri": "pvc://disk/train.jsonl"})
    assert "lastFailure" not in jobs["missing-file"].reaches("Succeeded")


@pytest.mark.long
def test_crashes_are_counted_across_restarts_of_the_operator(project):
    job = project.start_faulty("crashes", variables={"FAULT": "kill:0:1"}, backoffLimit=1)
    job.wait(lambda status: status["run"]["failures"] == 1)
    kill_operator()
    status = failed(job, "Crashed")
    assert (status["run"]["attempt"], status["run"]["failures"]) == (2, 2)
    assert "killed by SIGKILL" in status["message"]


@pytest.mark.long
def test_a_stall_names_the_rank_that_hangs_and_saves_every_stack(project):
    job = project.start_faulty(
        "stall", variables={"FAULT": "hang:1:3"}, compute={"nodes": 2}, backoffLimit=0, stallSeconds=12
    )
    failure = failed(job, "Stalled")["lastFailure"]
    assert failure["rank"] == 1
    assert failure["logTail"].endswith("in _strike")
    for rank in (0, 1):
        assert "training_step" in (job.folder() / f"logs/attempt-1/rank-{rank}.stacks.txt").read_text()


@pytest.mark.long
def test_a_full_disk_fails_at_once(project):
    if os.environ["CLUSTER_FLAVOUR"] != "native":  # where no small disk can be mounted, the model reports one
        failed(project.start_faulty("full", variables={"FAULT": "disk:0:1"}), "DiskFull")
        return
    small = project.add_claim("small")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300k,mode=777", "tmpfs", small], check=True)
    try:
        here = {"spec": {"nodeSelector": on_node(nodes()[0])}}
        job = project.start("full", output={"uri": "pvc://small"}, podTemplate=here, cpuPodTemplate=here)
        status = failed(job, "DiskFull")
        assert "output.uri" in status["message"]
        assert status["run"]["attempt"] == 1
        assert not list(small.glob("*/result.json"))
    finally:
        eventually(lambda: subprocess.run(["umount", "--lazy", small]).returncode == 0, 30)
