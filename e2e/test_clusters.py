"""What real GPU clusters have: the host's network, walls between pods, zonal disks, DRA, and other tenants."""

import json
import os
from pathlib import Path

import pytest

from e2e.support import kueue
from e2e.support.kubectl import (
    TRAINER_IMAGE,
    advertise,
    eventually,
    get,
    kill_operator,
    kubectl,
    nodes,
    operator_pods,
)
from e2e.support.project import TINY, Project
from tests.support.run_folders import losses
from tests.support.specs import manifest

ZONE = "topology.kubernetes.io/zone"
DRIVER = "gpu.example.com"
ON_DEVICES = {"accelerator": "nvidia", "memory": "1Gi"}


@pytest.fixture(scope="module")
def privileged(inputs):
    project = Project(inputs, pod_security="privileged")
    yield project
    project.remove()


def apply(kind, name, api_version="v1", **fields):
    kubectl("apply", "-f", "-", body={"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields})


@pytest.fixture(scope="module")
def cut_off(project):
    """Its pods have no resolver, as under a policy that denies all egress. It starts early, since it mostly waits."""
    deaf = {"spec": {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}}
    return project.start("cut-off", compute={"nodes": 2}, podTemplate=deaf, backoffLimit=0, stallSeconds=30)


def test_two_pods_on_the_hosts_network_train(privileged, cut_off):
    job = privileged.start("on-the-host", compute={"nodes": 2}, podTemplate={"spec": {"hostNetwork": True}})
    job.reaches("Running")
    assert {pod["status"]["podIP"] == pod["status"]["hostIP"] for pod in job.pods()} == {True}
    status = job.reaches("Succeeded")
    assert (status["run"]["attempt"], len(losses(job.folder()))) == (1, 4)
    print(f"\nThe ranks' transport: {status['run'].get('transport')}")


def test_pods_that_cannot_reach_each_other_give_their_devices_back_and_name_the_host(cut_off):
    status = cut_off.reaches("Failed", "PeerUnreachable")
    assert "cut-off-" in status["message"]
    assert ":8790 could not be reached in 30 s" in status["message"]
    assert cut_off.children("pods") == []
    print(f"\nHeld for {status['ledger']['runSeconds']} s")


def test_with_deep_jobs_stored_a_restarted_operator_serves_another_namespace(privileged, project):
    for depth in (1100, 9000):
        text = json.dumps(manifest(f"deep-{depth}", TINY, deepspeed={"config": {"a": "NEST"}}))
        privileged.kubectl("create", "-f", "-", body=text.replace('"NEST"', "[" * depth + "]" * depth))
    kill_operator()
    project.start("bystander", output={"uri": "pvc://absent"}).reaches("Pending", "ClaimMissing", seconds=180)
    for depth in (1100, 9000):
        wanted = "--for=jsonpath={.status.reason}=InvalidSpec"
        privileged.kubectl("wait", f"ftj/deep-{depth}", wanted, "--timeout=60s")
        message = privileged.kubectl("get", f"ftj/deep-{depth}", "-o", "jsonpath={.status.message}").stdout
        assert message.startswith("spec.deepspeed.config.a: lists and mappings nest more than 64 deep")
    restarts = [each["restartCount"] for pod in operator_pods().values() for each in pod["status"]["containerStatuses"]]
    assert restarts == [0, 0]
    privileged.kubectl("delete", "ftj", "deep-1100", "deep-9000")


def test_a_device_class_is_allocated_from_a_resource_slice(project):
    """The slice is made up and no driver runs, so the pod gets its node and its devices but never starts."""
    api, node = "resource.k8s.io/v1", nodes()[1]
    apply("DeviceClass", DRIVER, api, spec={"selectors": [{"cel": {"expression": f'device.driver == "{DRIVER}"'}}]})
    job = project.start(
        "claims", image=TRAINER_IMAGE, compute=ON_DEVICES | {"deviceClass": DRIVER, "devicesPerNode": 2}
    )
    assert f"No node has 2 free devices of the class {DRIVER}" in job.reaches("Pending", "Unschedulable")["message"]

    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    devices = [{"name": f"gpu-{index}"} for index in range(4)]
    # It names no node, or that node's kubelet would remove it, as a slice of a driver that it does not have.
    on_the_node = {
        "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]
    }
    slice_spec = {"driver": DRIVER, "pool": pool, "nodeSelector": on_the_node, "devices": devices}
    apply("ResourceSlice", "made-up", api, spec=slice_spec)
    (pod,) = eventually(lambda: [each for each in job.pods() if each["spec"].get("nodeName") == node])
    (claim,) = project.get("resourceclaims")["items"]
    assert [each["driver"] for each in claim["status"]["allocation"]["devices"]["results"]] == [DRIVER] * 2
    assert claim["status"]["reservedFor"][0]["name"] == pod["metadata"]["name"]
    assert "nvidia.com/gpu" not in pod["spec"]["containers"][0]["resources"]["limits"]

    job.edit(suspend=True)
    job.reaches("Suspended")
    eventually(lambda: not project.get("resourceclaims,resourceclaimtemplates")["items"], 60)
    kubectl("delete", "resourceslice/made-up", f"deviceclass/{DRIVER}")


def test_a_new_zonal_claim_is_bound_in_the_zone_of_the_devices(project):
    resource, (first, second) = "example.com/zonal-card", nodes()
    advertise(resource, 0)
    capacity = json.dumps({"status": {"capacity": {resource: "1"}}})
    kubectl("patch", "node", first, "--subresource=status", "--type=merge", "-p", capacity)
    eventually(lambda: get("node", first)["status"]["allocatable"][resource] == "1")
    late = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    apply("StorageClass", "zonal", "storage.k8s.io/v1", **late)
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": "zonal"}
    for node, zone in ((first, "with-devices"), (second, "without")):  # the scheduler prefers the emptier second
        kubectl("label", "node", node, f"{ZONE}={zone}", "--overwrite")
        folder = Path(os.environ["CLUSTER_VOLUMES"], f"{project.namespace}-{zone}")
        folder.mkdir()
        folder.chmod(0o777)
        there = {
            "required": {
                "nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]
            }
        }
        disk = {"capacity": {"storage": "1Gi"}, "hostPath": {"path": str(folder)}, "nodeAffinity": there}
        apply("PersistentVolume", folder.name, spec=common | disk)
    claim = common | {"resources": {"requests": {"storage": "1Gi"}}}
    project.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "zonal"}, "spec": claim})

    compute = ON_DEVICES | {"resourceName": resource}
    job = project.start("zonal", image=TRAINER_IMAGE, compute=compute, output={"uri": "pvc://zonal"}, backoffLimit=0)
    (pod,) = eventually(lambda: [each for each in job.pods() if each["spec"].get("nodeName")])
    assert project.get("pvc", "zonal")["spec"]["volumeName"].endswith("with-devices")
    assert {"claimName": "disk", "readOnly": True} in [
        each.get("persistentVolumeClaim") for each in pod["spec"]["volumes"]
    ]
    kubectl("label", "nodes", first, second, f"{ZONE}-")
    kubectl("delete", "storageclass", "zonal")


def test_pods_that_kueue_evicts_for_not_starting_cost_a_retry(project):
    advertise("example.com/queued-card", 1)
    compute = ON_DEVICES | {"resourceName": "example.com/queued-card", "queue": "team"}  # its image is not loaded
    job = project.start("no-image", compute=compute, podTemplate={"spec": kueue.GATES}, backoffLimit=0)
    kueue.admit(job)
    job.reaches("Pending", "ImagePullFailed")
    kueue.time_out(job)
    assert "Correct the image" in job.reaches("Failed", "StartTimedOut")["message"]


def test_a_misspelt_queue_is_named_in_kueues_words(project):
    job = project.start("misspelt", compute={"queue": "h10"}, podTemplate={"spec": kueue.GATES})
    job.reaches("Queued")
    kueue.refuse(job, "Inadmissible", "LocalQueue h10 doesn't exist")
    assert "Kueue says: LocalQueue h10 doesn't exist." in job.reaches("Pending", "QueueUnavailable", 60)["message"]
    kueue.refuse(job, "WaitingForQuota", "insufficient unused quota for cpu")
    assert "Kueue says: insufficient unused quota for cpu." in job.reaches("Queued", seconds=60)["message"]
