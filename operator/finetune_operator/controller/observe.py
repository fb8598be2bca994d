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
from finetune_api.status.job import Phase
from finetune_operator.controller.cache import Entry, Key, StoredJob
from finetune_operator.controller.live_objects import read_live_objects
from finetune_operator.controller.waiting import admission_of, is_scaling_up, warnings_about
from finetune_operator.job import Job, read_job, uris_in_use
from finetune_operator.kube.client import Kube
from finetune_operator.lifecycle.draft import JobStage, stage_of
from finetune_operator.lifecycle.inputs import awaited_jobs, result_of
from finetune_operator.lifecycle.observation import (
    Child,
    Observation,
    Surroundings,
    is_bound,
    read_claim,
    read_device_classes,
)
from finetune_operator.lifecycle.pods import Pod
from finetune_operator.planning.nodes import Node, read_node
from finetune_operator.pod_templates import check_pod_templates, claims_of, resource_claims_of

_MOST_JOBS_FOLLOWED = 32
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
        seen = _observation(job, children, pods, entry)
        ledger, is_resync, entry.is_resync = job.status.ledger, entry.is_resync, False
        is_settled = (ledger and ledger.workload) or stage_of(job.status) is JobStage.FINISHED
        may_start = not (is_settled or (job.own_spec and job.own_spec.suspend))
        is_blocked = job.status.phase == Phase.PENDING
        around = await self._inputs(job, live=False) if may_start or is_blocked else Surroundings()
        if is_resync:
            around = await self._with_reasons_for_waiting(around, seen)
        return replace(seen, surroundings=replace(around, lost_nodes=await self._lost_nodes(seen)))

    async def live(self, key: Key, entry: Entry) -> Observation | None:
        if (body := await self._kube.get(KIND, *key)) is None:
            return None
        entry.refresh(body)
        job = read_job(body, self._defaults)
        children, pods = await read_live_objects(self._kube, job, entry)
        seen = _observation(job, children, pods, entry)
        around, lost_nodes = await asyncio.gather(self._inputs(job, live=True), self._lost_nodes(seen))
        around = await self._with_reasons_for_waiting(around, seen)
        if _first_plan_is_due(seen):
            around = replace(around, nodes=await self._nodes())
        if job.own_spec and job.own_spec.output.keep_runs:
            around = replace(around, uris_of_other_jobs=await self._uris_of_other_jobs(job))
        return replace(seen, surroundings=replace(around, lost_nodes=lost_nodes))

    async def _inputs(self, job: Job, *, live: bool) -> Surroundings:
        get_each = partial(self._get_each, namespace=job.namespace, live=live)
        others = await self._other_jobs(job, live=live)
        claim_names, config_map_names, resource_claims = _references(job, others)
        bodies = await get_each("PersistentVolumeClaim", claim_names)
        class_names = {body["spec"].get("storageClassName") for body in bodies.values() if not is_bound(body)}
        classes = await self._get_each("StorageClass", filter(None, class_names), namespace=None, live=False)
        claims = {name: read_claim(body, classes) for name, body in bodies.items()}
        config_maps = await get_each("ConfigMap", config_map_names)
        return Surroundings(
            claims=claims,
            config_maps={name: body.get("data", {}) for name, body in config_maps.items()},
            jobs=others,
            nodes=await self._nodes() if any(claim.waits_for_a_pod for claim in claims.values()) else [],
            device_classes={
                (kind, name): read_device_classes(body)
                for kind, name in resource_claims
                for body in (await get_each(kind, [name])).values()
            },
        )

    async def _other_jobs(self, job: Job, *, live: bool) -> dict[str, Job]:
        """Those that it names, and those that they wait for in turn, among which there may be a cycle."""
        others: dict[str, Job] = {}
        wanted = set(job.spec.containers("job")) if isinstance(job.parsed_spec, JobSpec) else set()
        while wanted and len(others) < _MOST_JOBS_FOLLOWED:
            bodies = await self._get_each(KIND, wanted, namespace=job.namespace, live=live)
            others |= {name: read_job(body) for name, body in bodies.items()}
            awaited = {each for name in bodies for each in awaited_jobs(others[name])} - others.keys()
            wanted = set(sorted(awaited)[:_MOST_JOBS_FOLLOWED])
        return others

    async def _uris_of_other_jobs(self, job: Job) -> set[str]:
        async def read() -> dict[str, set[str]]:
            pages = self._kube.pages(KIND, job.namespace, {})
            return {body["metadata"]["name"]: uris_in_use(body) async for page in pages for body in page["items"]}

        by_job = await self._shared((KIND, job.namespace), _SHARE_AN_OBJECT_SECONDS, read)
        return {uri for name, uris in by_job.items() if name != job.name for uri in uris}

    async def _with_reasons_for_waiting(self, around: Surroundings, seen: Observation) -> Surroundings:
        """Adds what other controllers say of the workload's wait."""
        warnings, scaling_up, admission = await asyncio.gather(
            warnings_about(self._kube, seen), is_scaling_up(self._kube, seen), admission_of(self._kube, seen)
        )
        return replace(around, warnings=warnings, scaling_up=scaling_up, admission=admission)

    async def _lost_nodes(self, seen: Observation) -> frozenset[str]:
        names = {pod.node for pod in seen.pods if pod.node and pod.leaving and not pod.gone}
        nodes = await self._get_each("Node", names, namespace=None, live=False)
        return frozenset(name for name in names if not _is_ready(nodes.get(name, {})))

    async def _nodes(self) -> list[Node]:
        async def read() -> list[Node]:
            return [read_node(body) async for page in self._kube.pages("Node", None, {}) for body in page["items"]]

        nodes: list[Node] = await self._shared("Node", _SHARE_THE_NODES_SECONDS, read)
        return nodes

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


def _observation(job: Job, children: list[Child], pods: list[Pod], entry: Entry) -> Observation:
    followers = list(entry.followers.values())
    return Observation(job, children, pods, agent=entry.agent, refusal=entry.refusal, followers=followers)


def _first_plan_is_due(seen: Observation) -> bool:
    status = seen.job.status
    is_prepared = status.facts or any(pod.outcome and pod.outcome.facts for pod in seen.pods)
    return bool(is_prepared and status.ledger and not (status.ledger.hardware or status.ledger.conclusion))


def _references(job: Job, others: dict[str, Job]) -> tuple[set[str], list[str], list[tuple[str, str]]]:
    """The claims, the ConfigMaps and the resource claims that a job names."""
    try:
        spec = job.spec
        check_pod_templates(spec)
    except JobError:
        return set(), [], []
    deepspeed_file = [spec.deepspeed.config_map_ref.name] if spec.deepspeed.config_map_ref else []
    # What a job:// URI stands for in this run, and what it would in a new one.
    kept = job.status.ledger.results if job.status.ledger else {}
    fresh = {f"job://{name}": uri for name, other in others.items() if (uri := result_of(other))}
    claims = {name for results in (kept, fresh) for name in claims_of(spec.located(results), "prepare")}
    return claims, [*spec.containers("configmap"), *deepspeed_file], resource_claims_of(spec)


def _is_ready(node: Json) -> bool:
    conditions = node.get("status", {}).get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
