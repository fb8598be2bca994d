"""What Kueue does to a runner and its pods, done step by step as a scenario asks."""

import json

from e2e.support.controllers import install_open_crd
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


def _suspend(job, is_suspended):
    """Returns False for a StatefulSet, whose pods Kueue handles instead."""
    backend, setting = job.manifest["spec"]["compute"].get("backend"), {"suspend": is_suspended}
    if spec := {"PyTorchJob": {"runPolicy": setting}, "JobSet": setting}.get(backend):
        (runner,) = eventually(lambda: job.children(backend))
        _patch(job, runner, {"spec": spec}, "--type=merge")
    return bool(spec)


def admit(job):
    job.reaches("Queued")
    if _suspend(job, False):
        return
    for pod in eventually(lambda: [each for each in job.pods() if "deletionTimestamp" not in each["metadata"]]):
        _patch(job, pod, {"spec": {"schedulingGates": None}}, "--type=merge")


def preempt(job):
    _evict(job, "Preempted", "Preempted to accommodate a workload")


def time_out(job):
    """As its setting waitForPodsReady does, 30 minutes after admission unless that is changed."""
    _evict(job, "PodsReadyTimeout", f"Exceeded the PodsReady timeout {job.project.namespace}/{job.name}")


def _evict(job, reason, message):
    if _suspend(job, True):
        return
    mark = {
        "type": "TerminationTarget",
        "status": "True",
        "reason": f"WorkloadEvictedDueTo{reason}",
        "message": message,
    }
    for pod in job.pods():
        _patch(job, pod, {"status": {"conditions": [mark]}}, "--subresource=status")
        job.project.kubectl("delete", "pod", pod["metadata"]["name"], "--wait=false")


def let_go(job):
    """Of the pods that are being deleted."""
    for pod in job.pods():
        if "deletionTimestamp" in pod["metadata"]:
            _patch(job, pod, {"metadata": {"finalizers": None}}, "--type=merge", check=False)


def refuse(job, reason, message):
    """Makes the attempt's Workload, under a CRD that takes any content, and says in it why it gets no quota."""
    group = "kueue.x-k8s.io"
    install_open_crd(f"{group}/v1beta2", "Workload", "workloads")
    (runner,) = eventually(lambda: job.children("statefulsets"))
    metadata = {"name": job.name, "labels": {f"{group}/job-uid": runner["metadata"]["uid"]}}
    status = {"conditions": [{"type": "QuotaReserved", "status": "False", "reason": reason, "message": message}]}
    job.project.apply({"apiVersion": f"{group}/v1beta2", "kind": "Workload", "metadata": metadata, "status": status})
