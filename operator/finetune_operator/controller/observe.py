"""Gathers a job and all around it, from the cache or from the API server."""

import asyncio
import json
from collections.abc import Callable, Coroutine, Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from finetune_api import KIND
from finetune_api.base import Json
from finetune_api.reasons import JobError
from finetune_api.spec import JobSpec
from finetune_api.status import Phase
from finetune_operator.controller.cache import Entry, Key, StoredJob
from finetune_operator.controller.live_objects import read_live_objects
from finetune_operator.job import Job, read_job
from finetune_operator.kube.client import Kube
from finetune_operator.lifecycle.inputs import result_of
from finetune_operator.lifecycle.observation import Observation, Surroundings, WarningEvent, read_claim
from finetune_operator.planning.nodes import Node
from finetune_operator.pod_templates import check_pod_templates, claims_of

_MOST_OBJECTS_ASKED_ABOUT = 4  # a thousand pods are stuck for the same reason
_SHARE_AN_OBJECT_SECONDS, _SHARE_THE_NODES_SECONDS = 1, 5


class Observer:
    def __init__(self, kube: Kube, defaults: Json) -> None:
        self._kube = kube
        self._defaults = defaults
        self._recent: dict[Hashable, asyncio.Task[Any]] = {}

    async def cached(self, stored: StoredJob, entry: Entry) -> Observation:
        """Reads only what a decision that changes little may go by; see `is_routine`."""
        job = read_job(json.loads(stored.text), self._defaults)
        children, pods = list(entry.children.values()), list(entry.pods.values())
        seen = Observation(job, children, pods, agent=entry.agent, refusal=entry.refusal)
        ledger, is_patrolled, entry.is_patrolled = job.status.ledger, entry.is_patrolled, False
        may_start = not (ledger and (ledger.workload or ledger.verdict)) and not (job.own_spec and job.own_spec.suspend)
        is_blocked = job.status.phase == Phase.PENDING
        around = await self._inputs(job, live=False) if may_start or is_blocked else Surroundings()
        warnings = await self._warnings(seen) if is_patrolled else []
        return replace(seen, surroundings=replace(around, warnings=warnings, lost_nodes=await self._lost_nodes(seen)))

    async def live(self, key: Key, entry: Entry) -> Observation | None:
        if (body := await self._kube.get(KIND, *key)) is None:
            return None
        entry.refresh(body)
        job = read_job(body, self._defaults)
        children, pods = await read_live_objects(self._kube, job, entry)
        seen = Observation(job, children, pods, agent=entry.agent, refusal=entry.refusal)
        around, warnings, lost_nodes = await asyncio.gather(
            self._inputs(job, live=True), self._warnings(seen), self._lost_nodes(seen)
        )
        nodes = await self._shared("Node", _SHARE_THE_NODES_SECONDS, self._nodes) if _first_plan_is_due(seen) else []
        return replace(seen, surroundings=replace(around, warnings=warnings, lost_nodes=lost_nodes, nodes=nodes))

    async def _inputs(self, job: Job, *, live: bool) -> Surroundings:
        get_each = partial(self._get_each, namespace=job.namespace, live=live)
        named = job.spec.containers("job") if isinstance(job.parsed_spec, JobSpec) else {}
        others = {name: read_job(body) for name, body in (await get_each(KIND, named)).items()}
        claim_names, config_map_names = _references(job, others)
        claims, config_maps = (
            await get_each("PersistentVolumeClaim", claim_names),
            await get_each("ConfigMap", config_map_names),
        )
        return Surroundings(
            claims={name: read_claim(body) for name, body in claims.items()},
            config_maps={name: body.get("data", {}) for name, body in config_maps.items()},
            jobs=others,
        )

    async def _lost_nodes(self, seen: Observation) -> frozenset[str]:
        names = {pod.node for pod in seen.pods if pod.node and pod.leaving and not pod.gone}
        nodes = await self._get_each("Node", names, namespace=None, live=False)
        return frozenset(name for name in names if not _is_ready(nodes.get(name, {})))

    async def _nodes(self) -> list[Node]:
        return [
            Node(body["metadata"]["name"], body["metadata"].get("labels", {}), body["status"].get("allocatable", {}))
            async for page in self._kube.pages("Node", None, {})
            for body in page["items"]
        ]

    async def _warnings(self, seen: Observation) -> list[WarningEvent]:
        workload = seen.job.status.ledger and seen.job.status.ledger.workload
        if not workload:
            return []
        pods, runner = seen.pods_of(workload.name), seen.runner_of(workload.name)
        uids = [runner.uid] if runner and len(pods) < workload.size else []
        uids += set(workload.pod_uids.values()) - {pod.uid for pod in pods if not pod.leaving}
        uids += [pod.uid for pod in pods if pod.node and not pod.has_sandbox and not pod.has_run]
        lists = await asyncio.gather(
            *(
                self._kube.find("Event", seen.job.namespace, fieldSelector=f"involvedObject.uid={uid},type=Warning")
                for uid in uids[:_MOST_OBJECTS_ASKED_ABOUT]
            )
        )
        events = sorted((each for items in lists for each in items), key=lambda each: each.get("lastTimestamp") or "")
        return [
            WarningEvent(each["involvedObject"]["uid"], each.get("reason", ""), each.get("message", ""))
            for each in reversed(events)
        ]

    async def _get_each(
        self, kind: str, wanted: Iterable[str], *, namespace: str | None, live: bool
    ) -> dict[str, Json]:
        async def get(name: str) -> Any:
            read = partial(self._kube.get, kind, namespace, name)
            return await (read() if live else self._shared((kind, namespace, name), _SHARE_AN_OBJECT_SECONDS, read))

        names = list(wanted)
        bodies = await asyncio.gather(*map(get, names)) if names else []
        return {name: body for name, body in zip(names, bodies, strict=True) if body}

    async def _shared(self, what: Hashable, seconds: float, read: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        """A sweep of a thousand jobs names the same few objects."""
        if what not in self._recent:
            task = self._recent[what] = asyncio.create_task(read())
            task.add_done_callback(lambda _: task.get_loop().call_later(seconds, self._recent.pop, what))
        return await asyncio.shield(self._recent[what])


def _first_plan_is_due(seen: Observation) -> bool:
    status = seen.job.status
    is_prepared = status.facts or any(pod.outcome and pod.outcome.facts for pod in seen.pods)
    return bool(is_prepared and status.ledger and not (status.ledger.hardware or status.ledger.verdict))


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


def _is_ready(node: Json) -> bool:
    conditions = node.get("status", {}).get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
