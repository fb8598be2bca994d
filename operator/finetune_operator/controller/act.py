"""Carries out a decision's actions and posts its Events."""

import logging
import time
from dataclasses import replace
from typing import assert_never

from finetune_api import API_VERSION, KIND
from finetune_api.base import Json
from finetune_api.status.job import JobStatus
from finetune_api.times import timestamp
from finetune_operator.controller.cache import Entry
from finetune_operator.job import Job
from finetune_operator.kube.client import ApiError, Kube
from finetune_operator.lifecycle import decision
from finetune_operator.lifecycle.followers import Follower
from finetune_operator.lifecycle.observation import Refusal
from finetune_operator.manifests.blueprint import Blueprint, blueprint_of
from finetune_operator.manifests.workloads import workload_objects
from finetune_operator.settings import Settings

logger = logging.getLogger(__name__)


async def act(
    kube: Kube, settings: Settings, job: Job, status: JobStatus, action: decision.Action, entry: Entry
) -> Refusal | None:
    namespace = job.namespace
    match action:
        case decision.CreateWorkload():
            blueprint = blueprint_of(job, status, settings, **vars(action))
            return await _create(kube, blueprint, entry)
        case decision.DeleteChild(child):
            await kube.delete(child.kind, namespace, child.name, {"uid": child.uid})
        case decision.DeletePod(pod, grace_seconds):
            await kube.delete("Pod", namespace, pod.name, {"uid": pod.uid}, grace_seconds)
        case decision.PatchChild(child, patch):
            await kube.patch(child.kind, namespace, child.name, patch)
        case decision.MoveFollower(follower, patch):
            await _move(kube, namespace, follower, patch, entry)
        case decision.DeleteJob():
            await kube.delete(KIND, namespace, job.name, {"uid": job.uid, "resourceVersion": job.resource_version})
        case _:
            assert_never(action)
    return None


async def _create(kube: Kube, blueprint: Blueprint, entry: Entry) -> Refusal | None:
    name = blueprint.workload.name
    try:
        bodies = workload_objects(blueprint)
    except Exception as error:  # the job fails, rather than wait with no word
        logger.exception("The objects of %s/%s cannot be built", blueprint.job.namespace, name)
        return Refusal(name, 422, f"they cannot be built ({type(error).__name__})")
    for body in bodies:
        try:
            created = await kube.create(body)
        except ApiError as error:
            if error.code not in (400, 403, 404, 413, 422) and "failed calling webhook" not in error.message:
                raise
            return Refusal(name, error.code, error.message, body["kind"])
        if created and created["metadata"]["uid"] not in entry.children:  # or the next pass would miss it
            entry.put(body["kind"], created)
    return None


async def _move(kube: Kube, namespace: str, follower: Follower, patch: Json, entry: Entry) -> None:
    """A refusal is noted for the status. After a conflict, the watch brings the follower as it is now."""
    try:
        await kube.patch(follower.kind, namespace, follower.name, patch)
    except ApiError as error:
        if error.code != 409 and (current := entry.followers.get(key := (follower.kind, follower.name))):
            entry.followers[key] = replace(current, refusal=error.message)


async def post_event(kube: Kube, job: Job, event: decision.Event) -> None:
    now = timestamp(time.time())
    about = {"apiVersion": API_VERSION, "kind": KIND, "namespace": job.namespace, "name": job.name, "uid": job.uid}
    await kube.create(
        {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"{job.name}.{time.time_ns():x}", "namespace": job.namespace},
            "involvedObject": about,
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message[:1024],
            "source": {"component": "finetune-operator"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
    )
