"""Reads the Events that explain why a workload waits, or why a pod went."""

import asyncio

from finetune_api.base import Json
from finetune_operator.kube.client import Kube
from finetune_operator.lifecycle.observation import Observation, WarningEvent

_MOST_OBJECTS_ASKED_ABOUT = 4  # a thousand pods are stuck for the same reason
_A_NODE_IS_COMING = ("TriggeredScaleUp", "Nominated")  # by Cluster Autoscaler, and by Karpenter


async def warnings_about(kube: Kube, seen: Observation) -> list[WarningEvent]:
    """The newest first."""
    workload = seen.job.status.ledger and seen.job.status.ledger.workload
    if not workload:
        return []
    pods, runner = seen.pods_of(workload.name), seen.runner_of(workload.name)
    uids = [runner.uid] if runner and len(pods) < workload.size else []
    uids += set(workload.pod_uids.values()) - {pod.uid for pod in pods if not pod.leaving}
    uids += [pod.uid for pod in pods if pod.node and not pod.has_sandbox and not pod.has_run]
    events = sorted(await _events(kube, seen, uids, "Warning"), key=lambda each: each.get("lastTimestamp") or "")
    return [
        WarningEvent(each["involvedObject"]["uid"], each.get("reason", ""), each.get("message", ""))
        for each in reversed(events)
    ]


async def is_scaling_up(kube: Kube, seen: Observation) -> bool:
    workload = seen.job.status.ledger and seen.job.status.ledger.workload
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
