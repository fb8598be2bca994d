"""One level-triggered pass over one job: observe, decide, write the status, act, post Events."""

import logging
import time
from dataclasses import replace

from finetune_operator.controller.act import act, post_event
from finetune_operator.controller.cache import Cache, Entry, Key
from finetune_operator.controller.metrics import Metrics
from finetune_operator.controller.observe import Observer
from finetune_operator.controller.resync import Resync
from finetune_operator.job import Job
from finetune_operator.kube.client import ApiError, Kube
from finetune_operator.lifecycle.decide import decide
from finetune_operator.lifecycle.decision import Decision, is_routine
from finetune_operator.lifecycle.observation import Observation
from finetune_operator.settings import Settings

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 2
_RETRY_AFTER_A_BUG_SECONDS = 30


class Reconciler:
    def __init__(self, kube: Kube, cache: Cache, resync: Resync, metrics: Metrics, settings: Settings) -> None:
        self._kube = kube
        self._cache = cache
        self._resync = resync
        self._metrics = metrics
        self._settings = settings
        self._observer = Observer(kube, settings.job_defaults)

    async def __call__(self, key: Key) -> float | None:
        entry = self._cache[key]
        try:
            with self._metrics.reconcile_seconds.time():
                return await self._reconcile(key, entry)
        except ApiError as error:
            entry.must_read_live = True
            if error.code == 409:
                return 0
            logger.warning("%s/%s: %s", *key, error)
            return _RETRY_SECONDS
        except Exception:  # one job must not stop the others
            logger.exception("%s/%s could not be reconciled", *key)
            return _RETRY_AFTER_A_BUG_SECONDS

    async def _reconcile(self, key: Key, entry: Entry) -> float | None:
        decided = await self._decide(key, entry)
        self._resync.set(key, bool(decided and decided[1].needs_resync))
        if decided is None:
            return None
        job, decision = decided
        if decision.status != job.status:
            body = await self._kube.write_status(*key, job.resource_version, decision.status.to_json())
            entry.refresh(body)
            self._metrics.count(job, decision)
            job = replace(job, resource_version=body["metadata"]["resourceVersion"])
        try:
            refused_anew = await self._act(job, decision, entry)
        finally:
            for event in decision.events:
                logger.info("%s/%s: %s: %s", *key, event.reason, event.message)
                await post_event(self._kube, job, event)
        return 0 if refused_anew else decision.recheck_seconds

    async def _decide(self, key: Key, entry: Entry) -> tuple[Job, Decision] | None:
        """None for a job that is gone or going: the garbage collector removes its objects."""
        if entry.job is None:
            return None
        if not entry.must_read_live:
            cached = await self._observer.cached(entry.job, entry)
            if cached.job.deleting:
                return None
            decision = self._decide_or_fail(cached)
            if is_routine(cached.job.status, decision):
                return cached.job, decision
        entry.must_read_live = False
        seen = await self._observer.live(key, entry)
        if seen is None or seen.job.deleting:
            return None
        return seen.job, self._decide_or_fail(seen)

    def _decide_or_fail(self, seen: Observation) -> Decision:
        """A job that the operator cannot handle says so and gives its devices back, rather than hang."""
        try:
            return decide(seen, self._settings, int(time.time()))
        except Exception as error:
            logger.exception("%s/%s cannot be decided", seen.job.namespace, seen.job.name)
            problem = (
                f"The operator cannot handle this job ({type(error).__name__}). Simplify its free-form fields, and "
                "report this with the operator's log."
            )
            return decide(replace(seen, job=replace(seen.job, parsed_spec=problem)), self._settings, int(time.time()))

    async def _act(self, job: Job, decision: Decision, entry: Entry) -> bool:
        """Returns whether the API server has refused something for the first time."""
        were_refused = _refused_followers(entry)
        refusals = [
            await act(self._kube, self._settings, job, decision.status, each, entry) for each in decision.actions
        ]
        earlier, entry.refusal = entry.refusal, next(filter(None, refusals), None)
        return (entry.refusal is not None and earlier is None) or bool(_refused_followers(entry) - were_refused)


def _refused_followers(entry: Entry) -> set[tuple[str, str]]:
    return {key for key, each in entry.followers.items() if each.refusal}
