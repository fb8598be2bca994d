"""The doctor's findings on nodes and queues that the test cluster does not have."""

import pytest

from finetune_api import VERSION
from finetune_cli.doctor import devices, installation, queues, storage
from finetune_cli.doctor.cluster_state import ClusterState
from finetune_cli.manifest.job_objects import first_objects
from finetune_operator.job import read_job
from finetune_operator.settings import Settings
from tests.support.specs import manifest

GPU = "nvidia.com/gpu"
KINDS = ("Node", "DeviceClass", "ResourceSlice", "Deployment", "ConfigMap", "StorageClass", "PersistentVolumeClaim")


def cluster(**objects):
    return ClusterState("team", {"FineTuneJob", "LocalQueue"}, {kind: [] for kind in KINDS} | objects)


def node(driver=None, capability=(9, 0), offers=None, taints=(), **labels):
    if driver:
        labels |= {"nvidia.com/cuda.driver-version.major": str(driver)}
        labels |= {f"{GPU}.compute.major": str(capability[0]), f"{GPU}.compute.minor": str(capability[1])}
    status = {"allocatable": {GPU: "8"} if offers is None else offers}
    return {"metadata": {"name": f"node-{driver}", "labels": labels}, "spec": {"taints": taints}, "status": status}


def told(finding):
    return f"{finding.level}: {finding.message} {finding.cure}"


@pytest.mark.parametrize(
    ("nodes", "cuda", "words"),
    [
        ([node(580)], 13, ["ok", "suit the CUDA 13 image"]),
        ([node(535)], 13, ["problem", "the driver is 535, and it needs 580", "cudaVersion to 12"]),
        ([node(535), node(580)], 13, ["warning", "cannot run on node-535:"]),
        ([node(535)], 12, ["ok"]),
        ([node(580, (7, 0))], 13, ["problem", "compute capability 7.0", "cudaVersion to 12"]),
        ([node(580, (10, 0))], 12, ["problem", "cudaVersion to 13"]),
        ([node()], 13, ["unknown", "nvidia-smi"]),
        ([], 13, ["warning", "autoscaler"]),
        ([node(offers={}, **{"cloud.google.com/gke-accelerator": "nvidia-l4"})], 13, ["problem", "device plugin"]),
        ([node(offers={"nvidia.com/mig-1g.10gb": "7"})], 13, ["warning", "mig-1g.10gb", "compute.resourceName"]),
        ([node(580, taints=[{"key": "sku", "effect": "NoSchedule"}])], 13, ["warning", "tainted with sku"]),
    ],
)
def test_devices_and_drivers(nodes, cuda, words):
    findings = devices.check(cluster(Node=nodes), read_job(manifest()).spec, Settings(cuda_version=cuda))
    worst = told(next((each for each in findings if each.level != "ok"), findings[-1]))
    assert [word for word in words if word not in worst] == []


@pytest.mark.parametrize(("fewest", "can_train"), [(2, True), (3, False)])
def test_too_few_nodes_may_be_enough_for_min_nodes(fewest, can_train):
    spec = read_job(manifest(compute={"nodes": 4, "minNodes": fewest, "devicesPerNode": 8})).spec
    findings = devices.check(cluster(Node=[node(580), node(590)]), spec, Settings())
    (warning,) = (each.message for each in findings if "have room for 2" in each.message)
    assert ("it can train on those" in warning) == can_train


@pytest.mark.parametrize(
    ("queue", "quotas", "active", "words"),
    [
        ("h100", {GPU: 8}, True, "ok: The job waits in h100"),
        ("h10", {GPU: 8}, True, "Did you mean h100?"),
        ("h100", {GPU: 8}, False, "problem: The queue h100 is not active: Can't submit"),
        ("h100", {}, True, f"lacks quota for {GPU}"),
        ("h100", {GPU: 4}, True, f"lacks a flavor with 8 {GPU}"),
    ],
)
def test_queues(queue, quotas, active, words):
    condition = {"type": "Active", "status": str(active), "message": "Can't submit new workloads to clusterQueue"}
    local = {"metadata": {"name": "h100"}, "spec": {"clusterQueue": "all"}, "status": {"conditions": [condition]}}
    resources = [
        {"name": name, "nominalQuota": each} for name, each in {"cpu": "1e3", "memory": "1Pi", **quotas}.items()
    ]
    parent = {"metadata": {"name": "all"}, "spec": {"resourceGroups": [{"flavors": [{"resources": resources}]}]}}
    job = read_job(manifest(compute={"queue": queue, "devicesPerNode": 8}))
    runner = first_objects(job, None, Settings())[-1]
    (finding,) = queues.check(cluster(LocalQueue=[local], ClusterQueue=[parent]), job.spec, runner)
    assert words in told(finding)


@pytest.mark.parametrize(
    ("watched", "ready", "words"),
    [("[]", 2, "ok"), ('["other"]', 2, "watchNamespaces"), ('["team"]', 0, "problem: No pod of the operator")],
)
def test_the_operator(watched, ready, words):
    metadata = {"name": "finetune", "namespace": "system", "labels": {"app.kubernetes.io/version": VERSION}}
    files = {"metadata": metadata, "data": {"settings.json": f'{{"watchNamespaces": {watched}}}'}}
    found = cluster(Deployment=[{"metadata": metadata, "status": {"readyReplicas": ready}}], ConfigMap=[files])
    assert words in told(installation.check(found)[-1])


@pytest.mark.parametrize(("mode", "level"), [("WaitForFirstConsumer", "ok"), ("Immediate", "problem")])
def test_a_claim_with_no_volume_is_a_problem_unless_it_waits_for_its_first_pod(mode, level):
    claim = {"metadata": {"name": "models"}, "spec": {"storageClassName": "ssd"}, "status": {"phase": "Pending"}}
    found = cluster(
        PersistentVolumeClaim=[claim], StorageClass=[{"metadata": {"name": "ssd"}, "volumeBindingMode": mode}]
    )
    assert [each.level for each in storage.check(found, read_job(manifest()).spec)] == [level]
