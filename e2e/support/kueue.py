"""What Kueue does to a runner and its pods, done step by step as a scenario asks."""

import json

from e2e.support.kubectl import eventually

_FINALIZER = "kueue.x-k8s.io/managed"
# Its webhook gives a StatefulSet's pods these gates. Some releases add the finalizer; 0.19.2 does not.
GATES = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}, {"name": "kueue.x-k8s.io/topology"}]}
GATED = {
    "podTemplate": {
        "metadata": {"finalizers": [_FINALIZER]},
        "spec": GATES,
    },
    "cpuPodTemplate": {"metadata": {"finalizers": []}},
}


def _patch(job, body, changes, *options, check=True):
    name = f"{body['kind']}/{body['metadata']['name']}"
    job.project.kubectl("patch", name, "-p", json.dumps(changes), *options, check=check)


def admit(job):
    job.reaches("Queued")
    if job.manifest["spec"]["compute"].get("backend") == "PyTorchJob":
        (runner,) = eventually(lambda: job.children("pytorchjobs"))
        return _patch(job, runner, {"spec": {"runPolicy": {"suspend": False}}}, "--type=merge")
    for pod in eventually(lambda: [each for each in job.pods() if "deletionTimestamp" not in each["metadata"]]):
        _patch(job, pod, {"spec": {"schedulingGates": None}}, "--type=merge")
    return None


def preempt(job):
    _evict(job, "Preempted", "Preempted to accommodate a workload")


def time_out(job):
    """As its setting waitForPodsReady does, 30 minutes after admission unless that is changed."""
    _evict(job, "PodsReadyTimeout", f"Exceeded the PodsReady timeout {job.project.namespace}/{job.name}")


def _evict(job, reason, message):
    if job.manifest["spec"]["compute"].get("backend") == "PyTorchJob":
        return _patch(job, job.children("pytorchjobs")[0], {"spec": {"runPolicy": {"suspend": True}}}, "--type=merge")
    mark = {
        "type": "TerminationTarget",
        "status": "True",
        "reason": f"WorkloadEvictedDueTo{reason}",
        "message": message,
    }
    for pod in job.pods():
        _patch(job, pod, {"status": {"conditions": [mark]}}, "--subresource=status")
        job.project.kubectl("delete", "pod", pod["metadata"]["name"], "--wait=false")
    return None


def let_go(job):
    """Of the pods that are being deleted."""
    for pod in job.pods():
        if "deletionTimestamp" in pod["metadata"]:
            _patch(job, pod, {"metadata": {"finalizers": None}}, "--type=merge", check=False)


def refuse(job, reason, message):
    """Makes the attempt's Workload, under a CRD that takes any content, and says in it why it gets no quota."""
    group, schema = "kueue.x-k8s.io", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1beta2", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": "Workload", "plural": "workloads"}
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
    job.project.apply(crd | {"metadata": {"name": f"workloads.{group}"}, "spec": spec})
    job.project.kubectl("wait", "--for=condition=Established", f"crd/workloads.{group}")
    (runner,) = eventually(lambda: job.children("statefulsets"))
    metadata = {"name": job.name, "labels": {f"{group}/job-uid": runner["metadata"]["uid"]}}
    status = {"conditions": [{"type": "QuotaReserved", "status": "False", "reason": reason, "message": message}]}
    job.project.apply({"apiVersion": f"{group}/v1beta2", "kind": "Workload", "metadata": metadata, "status": status})
