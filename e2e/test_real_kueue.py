"""Against Kueue itself, which the other scenarios only imitate: `cluster.sh in pytest` on this file.

First install JobSet, the PyTorchJob CRD and Kueue on the test cluster, with the integrations pod, statefulset,
jobset.x-k8s.io/jobset and kubeflow.org/pytorchjob, and with waitForPodsReady.timeout at 40s, in place of 30 minutes.
"""

import pytest

from e2e.support.kubectl import advertise, eventually, kubectl

pytestmark = pytest.mark.scenario(name="kueue")

API, DEVICE = "kueue.x-k8s.io/v1beta2", "example.com/queued-card"
# The test cluster has no image for this accelerator, so prepare runs and no attempt does.
WITHOUT_AN_IMAGE = {"accelerator": "nvidia", "memory": "1Gi", "resourceName": DEVICE, "queue": "team"}


def kueue_object(kind, name, **spec):
    return {"apiVersion": API, "kind": kind, "metadata": {"name": name}, "spec": spec}


@pytest.fixture(scope="module", autouse=True)
def queue(project):
    advertise(DEVICE, 2)
    quotas = {"cpu": 4, "memory": "16Gi", DEVICE: 4}
    resources = [{"name": name, "nominalQuota": quota} for name, quota in quotas.items()]
    group = {"coveredResources": list(quotas), "flavors": [{"name": "any", "resources": resources}]}
    project.apply(kueue_object("ResourceFlavor", "any"))
    project.apply(kueue_object("ClusterQueue", "all", namespaceSelector={}, resourceGroups=[group]))
    project.apply(kueue_object("LocalQueue", "team", clusterQueue="all"))


def quota_is_given_back():
    admitted = "jsonpath={.status.reservingWorkloads}"
    return eventually(lambda: kubectl("get", "clusterqueue", "all", "-o", admitted).stdout in ("", "0"), 60)


@pytest.mark.parametrize(("backend", "retries"), [("StatefulSet", 1), ("PyTorchJob", 0), ("JobSet", 0)])
def test_an_image_that_cannot_be_pulled_fails_the_job_and_frees_its_quota(project, training_operator, backend, retries):
    compute = WITHOUT_AN_IMAGE | {"backend": backend, "nodes": 2 if backend == "StatefulSet" else 1}
    job = project.start(f"no-image-{backend.lower()}", compute=compute, backoffLimit=retries)
    status = job.wait(lambda now: now["phase"] == "Failed" or now.get("run", {}).get("attempt", 0) > retries + 1)
    print(f"\n{job.describe()}")
    assert (status["reason"], status["run"]["failures"]) == ("StartTimedOut", retries + 1)
    assert "waitForPodsReady.timeout" in status["message"]
    assert "Correct the image" in status["message"]
    assert quota_is_given_back()
    assert job.pods() == []


@pytest.mark.parametrize("backend", ["StatefulSet", "JobSet"])
def test_a_job_that_starts_in_time_trains_in_its_queue(project, backend):
    job = project.start(f"queued-{backend.lower()}", compute={"queue": "team", "backend": backend})
    status = job.reaches("Succeeded")
    assert (status["run"]["attempt"], status["run"]["failures"]) == (1, 0)
    assert quota_is_given_back()
