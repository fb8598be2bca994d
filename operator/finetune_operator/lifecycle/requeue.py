"""When a job must be looked at again, though none of its objects has changed."""

from finetune_api.spec import JobSpec
from finetune_api.status.job import Phase
from finetune_api.times import parse_timestamp
from finetune_operator.lifecycle.draft import Draft
from finetune_operator.lifecycle.failures.endings import WAIT_FOR_A_CAUSE_SECONDS
from finetune_operator.lifecycle.scheduling.resizing import (
    ALL_STEADY_SECONDS,
    LONGEST_STANDBY_SECONDS,
    SOME_STEADY_SECONDS,
    shrink_seconds,
)
from finetune_operator.lifecycle.scheduling.start_limits import PLACED_SECONDS, partly_placed_seconds
from finetune_operator.lifecycle.workloads.starting import lacks_objects


def expiry(draft: Draft) -> int | None:
    finished_at, spec = draft.status.completion_time, draft.job.parsed_spec
    if finished_at is None or isinstance(spec, str) or spec.ttl_seconds_after_finished is None:
        return None
    return parse_timestamp(finished_at) + spec.ttl_seconds_after_finished


def seconds_until_due(draft: Draft) -> int | None:
    ledger, spec = draft.ledger, draft.job.parsed_spec
    spans = [(ledger.retry_at, 0), (expiry(draft), 0)]
    if draft.status.next_run_time and draft.status.completion_time and not draft.spec.suspend:
        spans += [(max(parse_timestamp(draft.status.next_run_time), draft.now + 1), 0)]
    spans += [(pod.deleted_by, 0) for pod in draft.seen.pods if not pod.gone]  # on a lost node it is then given up
    if workload := ledger.workload:
        spans += [(workload.unexplained_since, WAIT_FOR_A_CAUSE_SECONDS)]
        spans += [
            (workload.partly_placed_since, partly_placed_seconds(workload)),
            (workload.placed_since, PLACED_SECONDS),
        ]
        if isinstance(spec, JobSpec) and spec.compute.is_elastic:
            spans += [(workload.partly_placed_since, shrink_seconds(workload))]
    if sizing := ledger.sizing:
        spans += [(sizing.grow_after, 0)]
    if sizing and (standby := sizing.standby):
        spans += [(standby.ready_since, seconds) for seconds in (ALL_STEADY_SECONDS, SOME_STEADY_SECONDS)]
        spans += [(standby.placed_since, LONGEST_STANDBY_SECONDS)]
    if isinstance(spec, JobSpec) and spec.start_deadline_seconds and not ledger.queued_since:
        spans += [(ledger.waiting_since, spec.start_deadline_seconds)]
    if isinstance(spec, JobSpec) and spec.max_run_seconds:
        spans += [(ledger.held_since, spec.max_run_seconds - ledger.run_seconds)]
    remaining = (since + seconds - draft.now for since, seconds in spans if since)
    return min((each for each in remaining if each > 0), default=None)


def needs_resync(draft: Draft) -> bool:
    """Claims, ConfigMaps, other jobs, Events, nodes and queues are read on demand; a refusal gives no event."""
    seen, workload = draft.seen, draft.ledger.workload
    if any(pod.node and pod.leaving and not pod.gone for pod in seen.pods):
        return True
    if any(each.refusal for each in seen.followers):
        return True
    if workload is None:
        return draft.status.phase == Phase.PENDING
    if workload.started:
        standby = draft.ledger.standby
        return standby is not None and lacks_objects(draft, standby)
    pods, runner = seen.pods_of(workload.name), seen.runner_of(workload.name)
    if runner is None or lacks_objects(draft, workload) or seen.is_held_by_a_queue(workload.name):
        return True
    return len(pods) < workload.size or any(pod.node and not pod.has_sandbox and not pod.has_run for pod in pods)
