"""Asks Events and Kueue why a workload waits, or why a pod went."""

import asyncio

from finetune_api.base import Json
from finetune_api.protocol import labels
from finetune_operator.backends import backend_of
from finetune_operator.kube.client import ApiError, Kube
from finetune_operator.lifecycle.observation import Admission, Child, Observation, WarningEvent, read_admission

_MOST_OBJECTS_ASKED_ABOUT = 4  # a thousand pods are stuck for the same reason
_A_NODE_IS_COMING = ("TriggeredScaleUp", "Nominated")  # by Cluster Autoscaler, and by Karpenter


async def warnings_about(kube: Kube, seen: Observation) -> list[WarningEvent]:
    """The Warning Events of the workload's objects that are missing or stuck, the newest first."""
    workload = seen.workload
    if not workload:
        return []
    pods, runner = seen.pods_of(workload.name), seen.runner_of(workload.name)
    short_of_pods = runner if len(pods) < workload.size else None
    uids = [short_of_pods.uid] if short_of_pods else []
    uids += set(workload.pod_uids.values()) - {pod.uid for pod in pods if not pod.leaving}
    uids += [pod.uid for pod in pods if pod.node and not pod.has_sandbox and not pod.has_run]
    events = [(each["involvedObject"]["uid"], each) for each in await _events(kube, seen, uids, "Warning")]
    if short_of_pods and (job := backend_of(workload).inner_job(workload.name)):
        selector = f"involvedObject.kind=Job,involvedObject.name={job},type=Warning"
        inner = await kube.find("Event", seen.job.namespace, fieldSelector=selector)
        events += [(short_of_pods.uid, each) for each in inner]
    events.sort(key=lambda pair: pair[1].get("lastTimestamp") or "")
    return [WarningEvent(uid, each.get("reason", ""), each.get("message", "")) for uid, each in reversed(events)]


async def is_scaling_up(kube: Kube, seen: Observation) -> bool:
    workload = seen.workload
    if not workload or workload.awaits_nodes or not workload.partly_placed_since:
        return False
    uids = [pod.uid for pod in seen.pods_of(workload.name) if pod.node is None]
    return any(each.get("reason") in _A_NODE_IS_COMING for each in await _events(kube, seen, uids, "Normal"))


async def _events(kube: Kube, seen: Observation, uids: list[str], event_type: str) -> list[Json]:
    lists = await asyncio.gather(
        *(
            kube.find("Event", seen.job.namespace, fieldSelector=f"involvedObject.uid={uid},type={event_type}")
            for uid in uids[:_MOST_OBJECTS_ASKED_ABOUT]
        )
    )
    return [each for items in lists for each in items]


async def admission_of(kube: Kube, seen: Observation) -> Admission | None:
    """What Kueue says of the workload. None if no queue holds it, and where Kueue's objects cannot be read."""
    workload = seen.workload
    runner = seen.runner_of(workload.name) if workload else None
    if not (runner and seen.is_held_by_a_queue(runner.name)):
        return None
    for kind in ("Workload", "Workload.v1beta1"):
        try:
            return read_admission(await _find_workload(kube, kind, runner, seen))
        except ApiError as error:
            if error.code != 404:
                return None  # such as Kueue's conversion webhook being down, which must not hold up the job
    return read_admission(None)


async def _find_workload(kube: Kube, kind: str, runner: Child, seen: Observation) -> Json | None:
    """Older releases of Kueue tie a StatefulSet's Workload to its pods alone."""
    namespace = seen.job.namespace
    if found := await kube.find(kind, namespace, labelSelector=f"{labels.QUEUED_OBJECT}={runner.uid}"):
        return found[0]
    group = next((pod.queue_group for pod in seen.pods_of(runner.name) if pod.queue_group), None)
    return await kube.get(kind, namespace, group) if group else None
