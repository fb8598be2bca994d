"""Waiting in a Kueue queue, which counts toward no deadline."""

from finetune_api.reasons import Reason
from finetune_api.status import Note, Phase, Workload
from finetune_operator.lifecycle.decision import Draft


def is_queued(draft: Draft, workload: Workload) -> bool:
    """Kueue suspends a runner, or gates a StatefulSet's pods. It may do so unasked, in a namespace's default queue."""
    if workload.started:
        return False
    pods, runner = draft.seen.pods_of(workload.name), draft.seen.runner_of(workload.name)
    is_yet_to_ask = not pods if workload.runner_kind == "StatefulSet" else runner is None
    names_a_queue = workload.role == "train" and draft.spec.compute.queue is not None
    return (names_a_queue and is_yet_to_ask) or bool(runner and runner.suspended) or any(pod.gated for pod in pods)


def queued_note(draft: Draft, workload: Workload) -> Note:
    who, queue = workload.role.capitalize(), None
    if workload.role == "train":
        who, queue = f"Attempt {draft.run.attempt}", draft.spec.compute.queue
    where = f"the queue {queue}" if queue else "a queue"
    message = f"{who} is waiting for quota in {where}. `kubectl describe workloads` says why."
    if (runner := draft.seen.runner_of(workload.name)) and not (runner.queue or draft.spec.compute.queue):
        message += " Kueue holds it back though it names no queue; set compute.queue."
    elif workload.runner_kind == "PyTorchJob":
        message += " If it lists none, turn on Kueue's integration kubeflow.org/pytorchjob."
    return Note(phase=Phase.QUEUED, reason=Reason.QUEUED, message=message)


def count_queued_time(draft: Draft) -> None:
    ledger = draft.ledger
    if draft.status.phase == Phase.QUEUED:
        ledger.queued_since = ledger.queued_since or draft.now
    elif ledger.queued_since:
        seconds, ledger.queued_since = max(0, draft.now - ledger.queued_since), None
        draft.run.queued_seconds += seconds
        # The deadline's clock stood still. It is not reset, or attempts that never start could follow for ever.
        ledger.waiting_since = ledger.waiting_since and min(draft.now, ledger.waiting_since + seconds)
