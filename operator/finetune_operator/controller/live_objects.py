"""A job's objects as they are now. Read by name where it can be, since a list by label goes through the namespace.

The names are known: whatever exists is the workload that the status announces, or was seen while that was another.
"""

import asyncio

from finetune_api.base import Json
from finetune_api.protocol import labels
from finetune_api.spec import JobSpec
from finetune_api.status.job import Workload
from finetune_operator.backends import backend_of
from finetune_operator.controller.cache import Entry
from finetune_operator.job import Job
from finetune_operator.kube.client import Kube
from finetune_operator.lifecycle.observation import RUNNERS, Child, read_child
from finetune_operator.lifecycle.pods import Pod, read_pod

_MOST_PODS_BY_NAME = 16


async def read_live_objects(kube: Kube, job: Job, entry: Entry) -> tuple[list[Child], list[Pod]]:
    ledger = job.status.ledger
    workloads = [each for each in (ledger.workload, ledger.standby) if each] if ledger else []
    wanted = {(child.kind, child.name) for child in entry.children.values()}
    for workload in workloads:
        backend = backend_of(workload)
        kinds = [backend.kind, *backend.companions, "ConfigMap", *["NetworkPolicy"] * workload.traits.trains]
        wanted |= {(kind, workload.name) for kind in kinds}
        if isinstance(job.parsed_spec, JobSpec) and job.spec.compute.device_class:
            wanted.add(("ResourceClaimTemplate", workload.name))
    children = await _get_all(kube, job, wanted)

    names = _pod_names(workloads, entry, has_runner=any(kind in RUNNERS for kind, _ in children))
    if names is None:
        found = await kube.find("Pod", job.namespace, labelSelector=f"{labels.JOB}={job.name},{labels.WORKLOAD}")
    else:
        found = [body for _, body in await _get_all(kube, job, {("Pod", name) for name in names})]

    for kind, body in [*children, *(("Pod", body) for body in found)]:
        if body["metadata"]["uid"] not in (entry.pods if kind == "Pod" else entry.children):
            entry.put(kind, body)  # its watch is behind, and the next pass may have no other way to its name
    pods = {pod.uid: pod for pod in map(read_pod, found)} | {uid: pod for uid, pod in entry.pods.items() if pod.gone}
    return [read_child(kind, body) for kind, body in children], list(pods.values())


def _pod_names(workloads: list[Workload], entry: Entry, *, has_runner: bool) -> set[str] | None:
    """None if only a list can tell, or if that is cheaper."""
    names = {pod.name for pod in entry.pods.values() if not pod.gone}
    for workload in workloads:
        if known := backend_of(workload).pod_names(workload.name, workload.size):
            names |= set(known)
        elif has_runner and sum(pod.workload == workload.name for pod in entry.pods.values()) < workload.size:
            return None  # a Job's pods have random names
    return names if len(names) <= _MOST_PODS_BY_NAME else None


async def _get_all(kube: Kube, job: Job, wanted: set[tuple[str, str]]) -> list[tuple[str, Json]]:
    in_order = sorted(wanted)
    bodies = await asyncio.gather(*(kube.get(kind, job.namespace, name) for kind, name in in_order))
    return [(kind, body) for (kind, _), body in zip(in_order, bodies, strict=True) if body and _is_of(job, body)]


def _is_of(job: Job, body: Json) -> bool:
    theirs = body["metadata"].get("labels") or {}
    return theirs.get(labels.JOB) == job.name and labels.WORKLOAD in theirs
