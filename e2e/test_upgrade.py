"""An upgrade in mid-run, from the last release's operator and trainer to this tree's."""

import os
from pathlib import Path

import pytest

from e2e.support.faults import start_victim
from e2e.support.kubectl import OPERATOR_NAMESPACE, TRAINER_IMAGE, eventually, get, install_chart
from finetune_api import VERSION
from tests.support.run_folders import assert_same_run

pytestmark = pytest.mark.long

RELEASED_IMAGE = "localhost/finetune-trainer:0.1.0-cpu"
STEPS = 80


@pytest.fixture(autouse=True)
def release():
    folder = Path(os.environ["CLUSTER_VOLUMES"]).with_name("release")
    if not folder.exists():
        pytest.skip("needs the commit 49c03b8 in the history, and cluster.sh load-release 49c03b8")
    return folder


@pytest.fixture
def released_operator(release):
    install_operator("0.1.0", release / "charts/finetune-operator")
    yield
    install_operator(VERSION)


def install_operator(version, *chart):
    def has_replaced_the_other():
        images = {pod["spec"]["containers"][0]["image"] for pod in get("-n", OPERATOR_NAMESPACE, "pods")["items"]}
        return images == {f"localhost/finetune-operator:{version}"}

    install_chart(*chart)
    eventually(has_replaced_the_other)


def start(project, name, slow):
    job = start_victim(project, name, stage=3, steps=STEPS, slow=slow)
    job.edit(stallSeconds=600)  # the machine is busy while two operators start
    return job


def pods_of(job):
    return {pod["metadata"]["uid"]: pod["spec"]["containers"][0]["image"] for pod in job.pods()}


def test_an_upgrade_leaves_an_attempt_alone_and_the_next_has_the_new_trainer(released_operator, project):
    undisturbed = start(project, "undisturbed", slow=None)
    finished = undisturbed.reaches("Succeeded", seconds=1200)
    job = start(project, "upgraded", slow=1.5)
    before, pods = job.passes_step(2), pods_of(job)
    assert set(pods.values()) == {RELEASED_IMAGE}

    install_operator(VERSION)
    job.wait(lambda status: status["ledger"].get("cpuImage") == TRAINER_IMAGE)
    followed = job.passes_step(job.status()["progress"]["step"] + 2)
    assert (pods_of(job), followed["run"]["attempt"]) == (pods, 1)
    kept = ("phase", "run", "result", "completionTime")
    assert [undisturbed.status()[key] for key in kept] == [finished[key] for key in kept]

    job.project.evict(job.pods()[0]["metadata"]["name"])
    resumed = job.wait(lambda status: status["run"]["attempt"] == 2 and "resumed from step" in status["message"])
    assert set(pods_of(job).values()) == {TRAINER_IMAGE} == {resumed["run"]["image"]}
    job.hurry()
    run = job.reaches("Succeeded", seconds=1200)["run"]
    assert (run["uri"], run["attempt"], run["disruptions"], run["failures"]) == (before["run"]["uri"], 2, 1, 0)
    assert_same_run(job.folder(), undisturbed.folder(), tolerance=1e-5)  # the releases sum in different orders


def test_an_image_of_the_last_release_is_refused_until_it_is_removed(project):
    job = project.start("pinned", image=RELEASED_IMAGE)
    status = job.reaches("Pending", "TrainerMismatch")
    assert "Remove image" in status["message"] and status["run"]["attempt"] == 0
    job.edit(image=None)
    assert job.reaches("Succeeded")["run"]["image"] == TRAINER_IMAGE
