"""compute.minNodes: going on with the pods that found a node, and growing back once there is room.

Beside an attempt that lacks some pods stands a standby: as many idle pods, with the same requests. The scheduler and
autoscalers treat them like any others, so when they run, there is room.
"""

from pydantic import ValidationError

from finetune_api.reasons import JobError, Reason
from finetune_api.status.job import Sizing, Standby, Workload
from finetune_operator.lifecycle.draft import Draft
from finetune_operator.lifecycle.inputs import plan_on

SHRINK_AFTER_SECONDS, SHRINK_AFTER_A_PROMISE_SECONDS = 60, 300  # the second, if an autoscaler is bringing nodes
ALL_STEADY_SECONDS, SOME_STEADY_SECONDS = 30, 180  # how long the standby's pods must run before the job grows
LONGEST_STANDBY_SECONDS = 1800  # that its pods may hold devices which the job cannot use
_SHORT_GROWTH_SECONDS = 1800
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 300, 3600
_NEARLY_DONE_SECONDS = 120  # a restart would cost more than it gains


def nodes_to_ask_for(draft: Draft) -> int:
    """The size of the next attempt. All nodes again, once fewer have proved too small."""
    sizing = draft.ledger.sizing
    if sizing and sizing.nodes and not fits_on(draft, sizing.nodes):
        sizing.nodes = None
    return (sizing and sizing.nodes) or draft.spec.compute.nodes


def fits_on(draft: Draft, nodes: int) -> bool:
    compute, ceiling = draft.spec.compute, draft.ledger.leaner_than
    if not (compute.min_nodes or compute.nodes) <= nodes <= compute.nodes:
        return False
    try:
        plan = plan_on(draft, nodes)
    except (JobError, ValidationError):
        return False
    return not plan.doubtful and (ceiling is None or plan.device_memory_bytes <= ceiling)


def resize(draft: Draft) -> None:
    """Ends an attempt in favour of a smaller or a larger one, and keeps the standby."""
    attempt = draft.ledger.workload
    if attempt is None or not attempt.traits.trains or not draft.spec.compute.is_elastic:
        return
    if not attempt.started:
        _shrink_if_due(draft, attempt)
    elif attempt.size < draft.spec.compute.nodes:
        _grow_if_due(draft, attempt, _sizing(draft))


def reset_size(draft: Draft) -> None:
    """After an edit or a suspension the job asks for all its nodes again."""
    if sizing := draft.ledger.sizing:
        draft.ledger.sizing = Sizing(standbys=sizing.standbys)


def shrink_seconds(attempt: Workload) -> int:
    return SHRINK_AFTER_A_PROMISE_SECONDS if attempt.awaits_nodes else SHRINK_AFTER_SECONDS


def _sizing(draft: Draft) -> Sizing:
    draft.ledger.sizing = draft.ledger.sizing or Sizing()
    return draft.ledger.sizing


def _largest_that_fits(draft: Draft, most: int, more_than: int) -> int | None:
    is_whole = most == draft.spec.compute.nodes
    return most if is_whole else next((each for each in range(most, more_than, -1) if fits_on(draft, each)), None)


def _shrink_if_due(draft: Draft, attempt: Workload) -> None:
    if attempt.partly_placed_since is None or draft.now - attempt.partly_placed_since < shrink_seconds(attempt):
        return
    placed = sum(pod.node is not None and not pod.leaving for pod in draft.seen.pods_of(attempt.name))
    if not (nodes := _largest_that_fits(draft, placed, 0)):
        return
    sizing = _sizing(draft)
    if sizing.grown_at is not None:
        is_short = draft.now - sizing.grown_at < _SHORT_GROWTH_SECONDS
        sizing.short_growths = sizing.short_growths + 1 if is_short else 0
    if sizing.short_growths:  # so that room which comes and goes costs ever fewer restarts
        pause = _FIRST_PAUSE_SECONDS * 2 ** min(sizing.short_growths - 1, 10)
        sizing.grow_after = draft.now + min(_LONGEST_PAUSE_SECONDS, pause)
    sizing.nodes, sizing.grown_at = nodes, None
    draft.interrupt(
        Reason.RESIZED,
        f"Only {placed} of {attempt.size} pods found a node, so the run goes on with {nodes}, and grows back once "
        "there is room.",
    )


def _grow_if_due(draft: Draft, attempt: Workload, sizing: Sizing) -> None:
    compute, standby = draft.spec.compute, sizing.standby
    remaining = draft.status.progress.remaining_seconds if draft.status.progress else None
    is_nearly_done = remaining is not None and remaining < _NEARLY_DONE_SECONDS
    if standby is None:
        if attempt.has_stepped and not is_nearly_done and draft.now >= (sizing.grow_after or 0):
            sizing.standbys += 1
            name = draft.job.workload_name(draft.ledger.run_number, "standby", sizing.standbys)
            sizing.standby = Standby(name=name, size=compute.nodes - attempt.size)
        return

    _note_readiness(draft, standby)
    runner = draft.seen.runner_of(standby.name)
    is_overdue = standby.placed_since is not None and draft.now - standby.placed_since >= LONGEST_STANDBY_SECONDS
    if is_nearly_done or is_overdue or (runner and runner.finished):  # its Job ends when a pod of it is evicted
        sizing.standby, sizing.grow_after = None, draft.now + _FIRST_PAUSE_SECONDS
        return
    steady_seconds = ALL_STEADY_SECONDS if standby.ready >= standby.size else SOME_STEADY_SECONDS
    if standby.ready_since is None or draft.now - standby.ready_since < steady_seconds:
        return
    if nodes := _largest_that_fits(draft, attempt.size + min(standby.ready, standby.size), attempt.size):
        sizing.nodes, sizing.grown_at = nodes if nodes < compute.nodes else None, draft.now
        draft.interrupt(
            Reason.RESIZED, f"There is room again. The run saves a checkpoint, and goes on with {nodes} pods."
        )


def _note_readiness(draft: Draft, standby: Standby) -> None:
    pods = [pod for pod in draft.seen.pods_of(standby.name) if not pod.leaving]
    standby.placed_since = (standby.placed_since or draft.now) if any(pod.node for pod in pods) else None
    if (ready := sum(pod.running for pod in pods)) != standby.ready:
        standby.ready, standby.ready_since = ready, draft.now if ready else None
