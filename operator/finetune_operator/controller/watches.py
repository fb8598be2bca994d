"""Keeps the cache true. Every replica does, so that a standby is ready to lead."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from finetune_api import KIND, PLURAL
from finetune_api.base import Json
from finetune_api.protocol import labels
from finetune_operator.backends import backend_resources
from finetune_operator.controller.cache import Cache, Key, StoredJob
from finetune_operator.kube.client import ApiError, Kube
from finetune_operator.lifecycle.followers import INFERENCE_SERVICE, Follower, read_follower
from finetune_operator.lifecycle.followers import KINDS as FOLLOWER_KINDS

logger = logging.getLogger(__name__)

CHILD_KINDS = (*backend_resources(), "ConfigMap", "NetworkPolicy", "ResourceClaimTemplate")
_OURS = f"{labels.JOB},{labels.WORKLOAD}"
_FOLLOWERS = f"{labels.FOLLOWS},!{labels.WORKLOAD}"
_RETRY_SECONDS = 2
_ABSENT_SECONDS = 10
_TIDY_SECONDS, _TIDIES_BETWEEN_LISTS = 60, 10


class _Watch(NamedTuple):
    kind: str
    scope: str | None  # a namespace, or all
    selector: str


class Watches:
    """kopf watches the jobs. Their objects are watched here, since a decision on the cache needs what kopf does not
    tell: when a list is complete, and what was deleted while a watch was down."""

    def __init__(self, kube: Kube, cache: Cache, namespaces: list[str]) -> None:
        self.on_change: Callable[[Key], None] = lambda _: None
        self.complete = asyncio.Event()
        self._kube = kube
        self._cache = cache
        self._scopes: list[str | None] = [*namespaces] or [None]
        watched = [(KIND, ""), *((kind, _OURS) for kind in ("Pod", *CHILD_KINDS))]
        watched += [(kind, _FOLLOWERS) for kind in FOLLOWER_KINDS]
        self._unlisted = {_Watch(kind, scope, selector) for kind, selector in watched for scope in self._scopes}
        self._followed: dict[tuple[str, str, str], Key] = {}  # each follower's job, by its kind, namespace and name

    async def until_jobs_are_served(self) -> None:
        """kopf looks for the kind once, as it starts."""
        while True:
            with suppress(ApiError):
                if await self._kube.serves(KIND):
                    return
            logger.warning("Waiting for the API server to serve %s", PLURAL)
            await asyncio.sleep(_RETRY_SECONDS)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for watch in list(self._unlisted):
                group.create_task(self._keep_relisting_jobs(watch) if watch.kind == KIND else self._follow(watch))

    async def record_job(self, event: Any, **_: Any) -> None:
        """kopf's handler of events. It returns nothing, so kopf writes nothing to any job."""
        body = event["object"]
        key = body["metadata"]["namespace"], body["metadata"]["name"]
        entry = self._cache[key]
        if event["type"] == "DELETED":  # perhaps after its successor has come, since kopf orders events by UID alone
            entry.job = None if entry.job and entry.job.uid == body["metadata"]["uid"] else entry.job
        elif event["type"] and entry.job and entry.job.is_as_new_as(body):  # the echo of our own write
            return
        else:
            entry.job = StoredJob.of(body)
        self.on_change(key)

    async def _keep_relisting_jobs(self, watch: _Watch) -> None:
        while True:
            try:
                await self._relist_jobs(watch.scope)
            except ApiError as error:
                await self._pause_after(error, watch)
                continue
            self._note_listed(watch)
            for _ in range(_TIDIES_BETWEEN_LISTS):
                await asyncio.sleep(_TIDY_SECONDS)
                self._cache.tidy()

    async def _relist_jobs(self, scope: str | None) -> None:
        """Forgets the jobs that went while kopf's watch was down, and tells when kopf has delivered all the others."""
        while True:
            known = {key: entry.job for key, entry in self._cache.items() if entry.job and scope in (None, key[0])}
            listed = await self._kube.recent_names(KIND, scope)
            for key in known.keys() - listed:
                if await self._kube.get(KIND, *key) is None and self._cache[key].job is known[key]:
                    self._cache[key].job = None
                    self.on_change(key)
            for _ in range(100):  # then it lists again, since a job that is awaited may have been deleted
                if not (listed := {key for key in listed if self._cache[key].job is None}):
                    return
                await asyncio.sleep(0.1)

    async def _follow(self, watch: _Watch) -> None:
        version, is_of_followers = None, watch.selector == _FOLLOWERS
        list_all = self._list_followers if is_of_followers else self._list
        record = self._record_follower if is_of_followers else self._record
        while True:
            try:
                version = version or await list_all(watch)
                self._note_listed(watch)
                async for event in self._kube.watch(watch.kind, watch.scope, version, labelSelector=watch.selector):
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        record(watch.kind, event["object"], deleted=event["type"] == "DELETED")
            except ApiError as error:
                version = None if error.code in (404, 410, 504) else version
                await self._pause_after(error, watch)

    async def _pause_after(self, error: ApiError, watch: _Watch) -> None:
        if error.code not in (404, 410):
            logger.warning("Watching each %s: %s", watch.kind, error)
        # A CRD that may yet be installed, or a namespace that was deleted with its Role, holds nothing else up.
        is_absent = error.code == 404 or (error.code == 403 and watch.scope is not None)
        # Nor does KServe, whose webhook a list may need.
        if is_absent or watch.kind == INFERENCE_SERVICE:
            self._note_listed(watch)
        await asyncio.sleep(_ABSENT_SECONDS if is_absent else _RETRY_SECONDS)

    async def _list(self, watch: _Watch) -> str:
        kind, scope, selector = watch
        in_scope = (key for key in self._cache if scope in (None, key[0]))
        missing = {uid: key for key in in_scope for uid in self._cache[key].uids(kind)}
        async for page in self._kube.pages(kind, scope, {"labelSelector": selector}):
            for body in page["items"]:
                missing.pop(body["metadata"]["uid"], None)
                self._record(kind, body)
        self._mark_deleted(missing)
        return str(page["metadata"]["resourceVersion"])

    async def _list_followers(self, watch: _Watch) -> str:
        kind, scope, selector = watch
        missing = {each for each in self._followed if each[0] == kind and scope in (None, each[1])}
        async for page in self._kube.pages(kind, scope, {"labelSelector": selector}):
            for body in page["items"]:
                missing.discard((kind, body["metadata"]["namespace"], body["metadata"]["name"]))
                self._record_follower(kind, body)
        for each in missing:
            self._forget_follower(*each)
        return str(page["metadata"]["resourceVersion"])

    def _record_follower(self, kind: str, body: Json, *, deleted: bool = False) -> None:
        """Its label may have named another job before. One that loses the label is reported as deleted."""
        namespace, name = body["metadata"]["namespace"], body["metadata"]["name"]
        earlier = self._forget_follower(kind, namespace, name)
        if deleted:
            return
        try:
            follower = read_follower(kind, body)
        except Exception:  # an InferenceService's schema may allow anything
            logger.exception("The %s %s/%s cannot be read", kind, namespace, name)
            return
        if earlier and earlier.values == follower.values:
            follower = replace(follower, refusal=earlier.refusal)
        key = self._followed[kind, namespace, name] = namespace, body["metadata"]["labels"][labels.FOLLOWS]
        self._cache[key].followers[kind, name] = follower
        self.on_change(key)

    def _forget_follower(self, kind: str, namespace: str, name: str) -> Follower | None:
        if (key := self._followed.pop((kind, namespace, name), None)) is None:
            return None
        self.on_change(key)
        return self._cache[key].followers.pop((kind, name))

    def _mark_deleted(self, objects: dict[str, Key]) -> None:
        for uid, key in objects.items():
            self._cache[key].mark_deleted(uid)
            self.on_change(key)

    def _record(self, kind: str, body: Json, *, deleted: bool = False) -> None:
        metadata = body["metadata"]
        key = metadata["namespace"], metadata["labels"][labels.JOB]
        try:
            changed = self._cache[key].put(kind, body)
        except Exception:  # anyone can put our labels on an object, which must not stop all jobs
            logger.exception("The %s %s/%s cannot be read", kind, key[0], metadata["name"])
            changed = False
        if deleted:
            self._mark_deleted({metadata["uid"]: key})
        elif changed:
            self.on_change(key)

    def _note_listed(self, watch: _Watch) -> None:
        self._unlisted.discard(watch)
        if not self._unlisted:
            self.complete.set()
