"""One level-triggered pass over one job: observe, decide, write the status, act, post Events."""

import logging
import time

from finetune_api.status import JobStatus, Phase
from finetune_operator.controller.act import act, post_event
from finetune_operator.controller.cache import Cache, Entry, Key
from finetune_operator.controller.observe import observe_live
from finetune_operator.job import Job, read_job
from finetune_operator.kube.client import ApiError, Kube
from finetune_operator.lifecycle.decide import decide
from finetune_operator.lifecycle.decision import Decision
from finetune_operator.settings import Settings

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 2
_RETRY_AFTER_A_BUG_SECONDS = 30
# How long the cache is trusted in each phase that nothing unwatched can move a job out of.
_TRUST_SECONDS = {Phase.RUNNING: 60, Phase.SUSPENDED: 600, Phase.SUCCEEDED: 600, Phase.FAILED: 600}


class Reconciler:
    def __init__(self, kube: Kube, cache: Cache, settings: Settings) -> None:
        self._kube = kube
        self._cache = cache
        self._settings = settings

    async def __call__(self, key: Key) -> float | None:
        try:
            return await self._reconcile(key, self._cache[key])
        except ApiError as error:
            self._cache[key].read_live_at = float("-inf")
            if error.code == 409:
                return 0
            logger.warning("%s/%s: %s", *key, error)
            return _RETRY_SECONDS
        except Exception:  # one job must not stop the others
            logger.exception("%s/%s could not be reconciled", *key)
            return _RETRY_AFTER_A_BUG_SECONDS

    async def _reconcile(self, key: Key, entry: Entry) -> float | None:
        job, decision = entry.job, self._routine_decision(entry)
        if job is None or decision is None:
            seen = await observe_live(self._kube, key, entry)
            if seen is None or seen.job.deleting:  # the garbage collector removes the children
                if seen is None and entry.job is job:
                    del self._cache[key]
                return None
            job, decision = seen.job, decide(seen, self._settings, int(time.time()))

        if decision.status != job.status:
            status = decision.status.to_json()
            job = entry.job = read_job(await self._kube.write_status(*key, job.resource_version, status))
        try:
            refused_anew = await self._act(job, decision, entry)
        finally:
            for event in decision.events:
                logger.info("%s/%s: %s: %s", *key, event.reason, event.message)
                await post_event(self._kube, job, event)
        if refused_anew:
            return 0
        return decision.recheck_seconds or _TRUST_SECONDS[Phase.SUCCEEDED]

    def _routine_decision(self, entry: Entry) -> Decision | None:
        """A decision made on the cache alone, if it changes nothing but the progress."""
        job = entry.job
        if job is None or job.deleting or job.status.phase not in _TRUST_SECONDS:
            return None
        if time.monotonic() - entry.read_live_at >= _TRUST_SECONDS[job.status.phase]:
            return None
        decision = decide(entry.observation(job), self._settings, int(time.time()))
        same = _without_progress(decision.status) == _without_progress(job.status)
        return decision if same and not decision.actions and job.status.reason != "Stopping" else None

    async def _act(self, job: Job, decision: Decision, entry: Entry) -> bool:
        """Returns whether the API server has refused something for the first time."""
        refusals = [await act(self._kube, self._settings, job, decision.status, each) for each in decision.actions]
        earlier, entry.refusal = entry.refusal, next(filter(None, refusals), None)
        return entry.refusal is not None and earlier is None


def _without_progress(status: JobStatus) -> object:
    moving = {"run": {"device_seconds", "lost_steps"}, "ledger": {"held_since", "run_seconds"}}
    return status.model_dump(
        exclude={**moving, **dict.fromkeys(("progress", "transfer", "display", "checkpoints"), True)}
    )
