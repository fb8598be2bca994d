"""What stands in a job's way is named, and the job goes on by itself once it is gone."""

import pytest

from e2e.support.kubectl import TRAINER_IMAGE, advertise, eventually

MENDED_SECONDS = 30


def test_one_job_meets_each_obstacle_in_turn_and_finishes(project):
    def mend(reason, words, cure):
        status = job.reaches("Pending", reason, seconds=120)
        assert words in status["message"]
        cure()
        job.wait(lambda now: now["reason"] != reason, MENDED_SECONDS)

    def create(*arguments):
        return lambda: project.kubectl("create", *arguments)

    create("quota", "none", "--hard=pods=0")()
    create("secret", "generic", "hf", "--from-literal=other=value")()
    job = project.start(
        "hurdles",
        dataset={"uri": "configmap://rows/train.jsonl"},
        output={"uri": "pvc://late"},
        secrets={"huggingFace": {"name": "hf"}},
        podTemplate={"spec": {"serviceAccountName": "tuner"}},
    )
    mend("ClaimMissing", "output.uri names the claim late", lambda: project.add_claim("late"))
    rows = f"--from-file={project.disk / 'train.jsonl'}"
    mend("ConfigMapMissing", "dataset.uri names the ConfigMap rows", create("configmap", "rows", rows))
    mend("ServiceAccountMissing", "tuner", create("serviceaccount", "tuner"))
    mend("QuotaExceeded", "exceeded quota: none", lambda: project.kubectl("delete", "quota", "none"))
    token = '{"stringData": {"token": "hf_anything"}}'
    mend(
        "SecretMissing",
        "Container trainer cannot start: couldn't find key token in Secret",
        lambda: project.kubectl("patch", "secret", "hf", "-p", token),
    )
    assert job.reaches("Succeeded")["run"]["failures"] == 0


def test_an_image_that_will_not_pull_is_named_until_the_start_deadline(project):
    job = project.start("no-image", image="localhost/absent:1", startDeadlineSeconds=15)
    message = job.reaches("Pending", "ImagePullFailed")["message"]
    assert "Container trainer" in message
    assert "localhost/absent:1" in message
    assert "localhost/absent:1" in job.reaches("Failed", "StartDeadlineExceeded")["message"]
    assert job.children("pods") == []


def test_two_nodes_on_a_claim_for_one_node_wait_with_no_pod(project):
    project.add_claim("block", mode="ReadWriteOnce")
    job = project.start("unshared", output={"uri": "pvc://block"}, compute={"nodes": 2})
    assert "ReadWriteMany" in job.reaches("Pending", "ClaimNotShared")["message"]
    assert job.children() == []


@pytest.fixture(scope="module")
def device_jobs(project):
    """The nodes only advertise devices, so the CPU image stands in and finds none."""
    advertise("nvidia.com/gpu", 2)
    advertise("habana.ai/gaudi", 8)
    asked = {"nvidia": ("nvidia", 2), "gaudi": ("gaudi", 8), "greedy": ("nvidia", 4)}
    # Holds the pods before their first process, so that they can be looked at.
    held = {"spec": {"containers": [{"name": "trainer", "command": ["sleep", "infinity"]}]}}
    held["spec"]["terminationGracePeriodSeconds"] = 1
    prepare = {"name": "trainer", "command": ["python", "-m", "finetune_trainer.agent", "prepare"]}
    return {
        name: project.start(
            name,
            image=TRAINER_IMAGE,
            compute={"accelerator": accelerator, "devicesPerNode": count, "memory": "1Gi"},
            podTemplate=held,
            cpuPodTemplate={"spec": {"containers": [prepare]}},
        )
        for name, (accelerator, count) in asked.items()
    }


@pytest.mark.parametrize(
    ("name", "resource", "count"), [("nvidia", "nvidia.com/gpu", 2), ("gaudi", "habana.ai/gaudi", 8)]
)
def test_a_pod_with_devices_is_scheduled_with_their_request_and_toleration(device_jobs, name, resource, count):
    device_jobs[name].reaches("Running")
    (pod,) = device_jobs[name].pods()
    resources = pod["spec"]["containers"][0]["resources"]
    assert resources["requests"][resource] == resources["limits"][resource] == str(count)
    assert {"key": resource, "operator": "Exists", "effect": "NoSchedule"} in pod["spec"]["tolerations"]
    assert not [volume for volume in pod["spec"]["volumes"] if "projected" in volume], "no Kubernetes credentials"


def test_a_job_that_asks_for_too_many_devices_says_so(device_jobs):
    assert "No node has 4 free nvidia.com/gpu" in device_jobs["greedy"].reaches("Pending", "Unschedulable")["message"]


def test_deleting_a_job_removes_its_children_and_none_of_its_output(project, device_jobs):
    job = device_jobs["nvidia"]
    job.reaches("Running")
    folder = job.folder()
    assert {child["kind"] for child in job.children()} == {
        "Pod",
        "StatefulSet",
        "Service",
        "ConfigMap",
        "NetworkPolicy",
    }
    project.kubectl("delete", "ftj", job.name)
    eventually(lambda: job.children() == [], 60)
    assert (folder / "run.json").exists()
