"""What Kueue does to a runner and its pods, done step by step as a scenario asks."""

import json

from e2e.support.kubectl import eventually

_FINALIZER = "kueue.x-k8s.io/managed"
# Its webhook gives a StatefulSet's pods the gate, and in some releases the finalizer.
GATED = {
    "podTemplate": {
        "metadata": {"finalizers": [_FINALIZER]},
        "spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]},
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
    if job.manifest["spec"]["compute"].get("backend") == "PyTorchJob":
        return _patch(job, job.children("pytorchjobs")[0], {"spec": {"runPolicy": {"suspend": True}}}, "--type=merge")
    mark = {"type": "TerminationTarget", "status": "True", "reason": "WorkloadEvictedDueToPreempted"}
    mark["message"] = "Preempted to accommodate a workload"
    for pod in job.pods():
        _patch(job, pod, {"status": {"conditions": [mark]}}, "--subresource=status")
        job.project.kubectl("delete", "pod", pod["metadata"]["name"], "--wait=false")
    return None


def let_go(job):
    """Of the pods that are being deleted."""
    for pod in job.pods():
        if "deletionTimestamp" in pod["metadata"]:
            _patch(job, pod, {"metadata": {"finalizers": None}}, "--type=merge", check=False)
