"""Reads a job and all around it from the API server."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import replace

from finetune_api import KIND, labels
from finetune_api.base import Json
from finetune_api.reasons import JobError
from finetune_api.spec import JobSpec
from finetune_operator.controller.cache import Entry, Key
from finetune_operator.job import Job, read_job
from finetune_operator.kube.client import Kube
from finetune_operator.lifecycle.inputs import result_of
from finetune_operator.lifecycle.observation import Observation, Surroundings, WarningEvent, read_child, read_claim
from finetune_operator.lifecycle.pods import read_pod
from finetune_operator.planning.nodes import Node
from finetune_operator.pod_templates import check_pod_templates, claims_of

CHILD_KINDS = ("StatefulSet", "Job", "Service", "ConfigMap")
_MOST_OBJECTS_ASKED_ABOUT = 4  # a thousand pods are stuck for the same reason


async def observe_live(kube: Kube, key: Key, entry: Entry) -> Observation | None:
    namespace, name = key
    cached_children, cached_pods = set(entry.children), set(entry.pods)
    body = await kube.get(KIND, namespace, name)
    if body is None:
        return None
    job = read_job(body)
    selector = f"{labels.JOB}={name},{labels.WORKLOAD}"
    *lists, pod_list = await asyncio.gather(
        *(kube.find(kind, namespace, labelSelector=selector) for kind in (*CHILD_KINDS, "Pod"))
    )
    children = [read_child(kind, item) for kind, items in zip(CHILD_KINDS, lists, strict=True) for item in items]
    pods = {pod.uid: pod for pod in map(read_pod, pod_list)}

    # What was deleted while a watch was down never gives an event.
    for uid in cached_children - {child.uid for child in children}:
        entry.children.pop(uid, None)
    for uid in cached_pods - pods.keys() - entry.gone_at.keys():
        entry.bury(entry.pods[uid])
    entry.read_live_at = time.monotonic()

    pods |= {pod.uid: pod for pod in entry.gone_pods()}
    seen = Observation(job, children, list(pods.values()), agent=entry.agent, refusal=entry.refusal)
    return replace(seen, surroundings=await _surroundings(kube, seen))


async def _surroundings(kube: Kube, seen: Observation) -> Surroundings:
    job = seen.job
    named = job.spec.containers("job") if isinstance(job.parsed_spec, JobSpec) else {}
    others = {name: read_job(body) for name, body in (await _get_each(kube, KIND, job.namespace, named)).items()}
    claim_names, config_map_names = _references(job, others)
    node_names = {pod.node for pod in seen.pods if pod.node and pod.leaving and not pod.gone}
    claims, config_maps, nodes, warnings = await asyncio.gather(
        _get_each(kube, "PersistentVolumeClaim", job.namespace, claim_names),
        _get_each(kube, "ConfigMap", job.namespace, config_map_names),
        _get_each(kube, "Node", None, node_names),
        _warnings(kube, seen),
    )
    return Surroundings(
        claims={name: read_claim(body) for name, body in claims.items()},
        config_maps={name: body.get("data", {}) for name, body in config_maps.items()},
        jobs=others,
        warnings=warnings,
        nodes=await _all_nodes(kube) if _first_plan_is_due(seen) else [],
        lost_nodes=frozenset(name for name in node_names if not _is_ready(nodes.get(name, {}))),
    )


def _first_plan_is_due(seen: Observation) -> bool:
    status = seen.job.status
    is_prepared = status.facts or any(pod.outcome and pod.outcome.facts for pod in seen.pods)
    return bool(is_prepared and status.ledger and not (status.ledger.hardware or status.ledger.verdict))


async def _all_nodes(kube: Kube) -> list[Node]:
    return [
        Node(body["metadata"]["name"], body["metadata"].get("labels", {}), body["status"].get("allocatable", {}))
        for body in await kube.find("Node", None)
    ]


def _references(job: Job, others: dict[str, Job]) -> tuple[set[str], list[str]]:
    try:
        spec = job.spec
        check_pod_templates(spec)
    except JobError:
        return set(), []
    deepspeed_file = [spec.deepspeed.config_map_ref.name] if spec.deepspeed.config_map_ref else []
    # What a job:// URI stands for in this run, and what it would in a new one.
    kept = job.status.ledger.results if job.status.ledger else {}
    fresh = {f"job://{name}": uri for name, other in others.items() if (uri := result_of(other))}
    claims = {name for results in (kept, fresh) for name in claims_of(spec.located(results), "prepare")}
    return claims, [*spec.containers("configmap"), *deepspeed_file]


async def _get_each(kube: Kube, kind: str, namespace: str | None, wanted: Iterable[str]) -> dict[str, Json]:
    names = list(wanted)
    bodies = await asyncio.gather(*(kube.get(kind, namespace, name) for name in names))
    return {name: body for name, body in zip(names, bodies, strict=True) if body}


def _is_ready(node: Json) -> bool:
    conditions = node.get("status", {}).get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


async def _warnings(kube: Kube, seen: Observation) -> list[WarningEvent]:
    workload = seen.job.status.ledger and seen.job.status.ledger.workload
    if not workload:
        return []
    pods, runner = seen.pods_of(workload.name), seen.runner_of(workload.name)
    uids = [runner.uid] if runner and len(pods) < workload.size else []
    uids += set(workload.pod_uids.values()) - {pod.uid for pod in pods if not pod.leaving}
    uids += [pod.uid for pod in pods if pod.node and not pod.has_sandbox and not pod.has_run]
    lists = await asyncio.gather(
        *(
            kube.find("Event", seen.job.namespace, fieldSelector=f"involvedObject.uid={uid},type=Warning")
            for uid in uids[:_MOST_OBJECTS_ASKED_ABOUT]
        )
    )
    events = sorted((each for items in lists for each in items), key=lambda each: each.get("lastTimestamp") or "")
    return [
        WarningEvent(each["involvedObject"]["uid"], each.get("reason", ""), each.get("message", ""))
        for each in reversed(events)
    ]
