"""An eviction, on both back ends. The chaos scenario has every other fault."""

from random import Random

import pytest

from e2e.support.faults import SLOT, endure, start_victim
from e2e.support.kubectl import eventually, kubectl
from e2e.support.training_operator import TrainingOperator, install_crd
from tests.support.run_folders import assert_same_run

STEPS = 40


@pytest.fixture(scope="module")
def undisturbed(project):
    return start_victim(project, "undisturbed", stage=3, steps=STEPS, slow=None)


def test_a_zero_3_job_that_is_evicted_ends_with_the_undisturbed_weights(project, undisturbed):
    job = start_victim(project, "victim", stage=3, steps=STEPS, slow=1.5)
    endure(job, "eviction", Random(1))
    job.hurry()
    run = job.reaches("Succeeded")["run"]
    undisturbed.reaches("Succeeded")
    assert (run["attempt"], run["disruptions"], run["failures"]) == (2, 1, 0)
    assert_same_run(job.folder(), undisturbed.folder())


@pytest.mark.long
def test_a_pytorch_job_waits_for_its_controller_and_through_an_eviction_has_the_same_weights(project, undisturbed):
    def waits(reason, words):
        job.wait(
            lambda status: (status["phase"], status["reason"]) == ("Pending", reason) and words in status["message"]
        )

    kubectl("delete", "crd", "pytorchjobs.kubeflow.org", "--ignore-not-found")
    job = start_victim(project, "kubeflow", stage=3, steps=STEPS, slow=1.5, backend="PyTorchJob")
    waits("BackendUnavailable", "has no such kind")
    install_crd()
    waits("BackendUnavailable", "No controller has taken up")
    controller = TrainingOperator()
    restricted, controller.init_security = controller.init_security, {}
    with controller:
        waits("CreationRefused", "--pytorch-init-container-template-file")
        controller.init_security = restricted
        endure(job, "eviction", Random(1))
        job.hurry()
        run = job.reaches("Succeeded")["run"]
    undisturbed.reaches("Succeeded")
    assert (run["attempt"], run["disruptions"], run["failures"]) == (2, 1, 0)
    assert_same_run(job.folder(), undisturbed.folder())
    eventually(lambda: not project.get("pytorchjobs,services")["items"], 30)


@pytest.mark.long
def test_a_jobset_names_a_refused_pod_and_through_an_eviction_has_the_same_weights(project, undisturbed, jobsets):
    undisturbed.reaches("Succeeded")
    no_slots = {"hard": {f"requests.{SLOT}": "0"}}
    project.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "slots"}, "spec": no_slots})
    job = start_victim(project, "jobset", stage=3, steps=STEPS, slow=1.5, backend="JobSet")
    job.wait(lambda status: status["reason"] == "QuotaExceeded")
    project.kubectl("delete", "resourcequota", "slots")
    endure(job, "eviction", Random(1))
    job.hurry()
    run = job.reaches("Succeeded")["run"]
    assert (run["attempt"], run["disruptions"], run["failures"]) == (2, 1, 0)
    assert_same_run(job.folder(), undisturbed.folder())
    eventually(lambda: not project.get("jobsets,jobs,services")["items"], 30)
