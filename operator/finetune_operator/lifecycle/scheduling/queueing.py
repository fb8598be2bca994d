"""Waiting in a Kueue queue, which counts toward no deadline."""

from finetune_api.catalog.traits import DEFAULT_BACKEND
from finetune_api.reasons import JobError, Reason
from finetune_api.status.job import Phase, PhaseMessage, Workload
from finetune_operator.backends import backend_of
from finetune_operator.lifecycle.draft import Draft
from finetune_operator.lifecycle.scheduling.obstacles import Obstacle

_KUEUE_ANSWERS_SECONDS = 30
_LONGEST_MESSAGE = 1000


def is_queued(draft: Draft, workload: Workload) -> bool:
    """Kueue may hold a workload unasked, in a namespace's default queue."""
    if workload.started:
        return False
    pods, runner = draft.seen.pods_of(workload.name), draft.seen.runner_of(workload.name)
    is_yet_to_ask = not pods if backend_of(workload).queue_gates_pods else runner is None
    names_a_queue = workload.holds_devices and draft.spec.compute.queue is not None
    return (names_a_queue and is_yet_to_ask) or draft.seen.is_held_by_a_queue(workload.name)


def queue_obstacle(draft: Draft, workload: Workload) -> Obstacle | None:
    """Also keeps Kueue's message in `workload`, since most decisions are made without asking Kueue."""
    backend = backend_of(workload)
    admission, age = draft.seen.surroundings.admission, draft.now - workload.created_at
    if not draft.seen.is_held_by_a_queue(workload.name):
        workload.queue_message, workload.queue_is_unavailable = None, False
    elif admission and admission.is_known:
        said = admission.message[:_LONGEST_MESSAGE].rstrip(". ")
        workload.queue_message = f"Kueue says: {said}." if said else None
        workload.queue_is_unavailable = admission.is_misconfigured
    elif admission and backend.queue_integration and age >= _KUEUE_ANSWERS_SECONDS:
        workload.queue_message, workload.queue_is_unavailable = None, True
    if not workload.queue_is_unavailable:
        return None
    if workload.queue_message is None:
        default = "" if backend.is_queued_by_default else ", which is off by default since 0.19"
        return Obstacle(
            Reason.QUEUE_UNAVAILABLE,
            f"Kueue has not taken up the {backend.kind} {workload.name}. Set compute.backend to {DEFAULT_BACKEND}, "
            f"or run Kueue with its integration {backend.queue_integration}{default}.",
        )
    return Obstacle(
        Reason.QUEUE_UNAVAILABLE,
        f"The job cannot be admitted to {_queue(draft, workload)}. {workload.queue_message} Correct compute.queue, or "
        "that queue; `finetune doctor` lists those of this namespace.",
    )


def refuse_resizing_in_a_queue(draft: Draft, workload: Workload) -> None:
    """The schema refuses a queue that the job names. This is for a namespace's default one."""
    runner, compute = draft.seen.runner_of(workload.name), draft.spec.compute
    is_in_a_queue = (runner and runner.queue) or draft.seen.is_held_by_a_queue(workload.name)
    if compute.is_elastic and is_in_a_queue and not workload.traits.follows_training:
        raise JobError(
            Reason.INVALID_SPEC,
            f"compute.minNodes is {compute.min_nodes}, but Kueue has put the job in {_queue(draft, workload)}, which "
            "admits all of its pods or none. Remove minNodes.",
        )


def queued_note(draft: Draft, workload: Workload) -> PhaseMessage:
    who = f"Attempt {draft.run.attempt}" if workload.traits.trains else workload.role.capitalize()
    message = f"{who} is waiting for quota in {_queue(draft, workload)}."
    if workload.queue_message:
        message += f" {workload.queue_message}"
    if (runner := draft.seen.runner_of(workload.name)) and not (runner.queue or draft.spec.compute.queue):
        message += " Kueue holds it back though it names no queue; set compute.queue."
    return PhaseMessage(phase=Phase.QUEUED, reason=Reason.QUEUED, message=message)


def _queue(draft: Draft, workload: Workload) -> str:
    runner = draft.seen.runner_of(workload.name)
    name = (runner and runner.queue) or draft.spec.compute.queue
    return f"the queue {name}" if name else "a queue"


def count_queued_time(draft: Draft) -> None:
    ledger = draft.ledger
    if draft.status.phase == Phase.QUEUED:
        ledger.queued_since = ledger.queued_since or draft.now
    elif ledger.queued_since:
        seconds, ledger.queued_since = max(0, draft.now - ledger.queued_since), None
        draft.run.queued_seconds += seconds
        # The deadline's clock stood still. It is not reset, or attempts that never start could follow for ever.
        ledger.waiting_since = ledger.waiting_since and min(draft.now, ledger.waiting_since + seconds)
