"""What follows when a workload ends: the next stage, a retry, or the job's failure."""

from finetune_api.quantities import describe_bytes
from finetune_api.reasons import Reason
from finetune_api.status.job import Phase, Workload
from finetune_api.status.reports import Failure, Outcome
from finetune_api.status.warnings import WarningReason
from finetune_operator.lifecycle.draft import Draft, JobStage
from finetune_operator.lifecycle.failures import out_of_memory
from finetune_operator.lifecycle.failures.endings import Ending
from finetune_operator.lifecycle.stages import STAGES, prepare
from finetune_operator.planning.retries import Retry, back_off_seconds, choose_retry, note_device_sizes

_FREE_DISRUPTIONS_WITHOUT_PROGRESS = 10
_NODE_LACKS_DISK = ("low on resource: ephemeral-storage", "DiskPressure")  # the kubelet's words


def apply_ending(draft: Draft, workload: Workload, ending: Ending) -> None:
    ledger, outcomes = draft.ledger, (pod.outcome for pod in draft.seen.pods_of(workload.name))
    if sizes := [outcome.device_bytes for outcome in outcomes if outcome and outcome.device_bytes]:
        note_device_sizes(ledger, sizes)
        draft.drop_warnings(WarningReason.MAY_NOT_FIT)
    ledger.was_partly_placed = isinstance(ending, Failure) and ending.reason == Reason.PARTLY_SCHEDULED
    if isinstance(ending, Outcome) and ending.kind == "Measured":
        size = describe_bytes(ending.device_bytes or 0)
        draft.interrupt(Reason.REPLANNED, f"The device has {size}, so the job is planned again for that.")
    elif isinstance(ending, Outcome):
        ledger.workload = None
        STAGES[workload.role].complete(draft, workload, ending)
    elif ending.reason == Reason.TRAINER_MISMATCH:
        ledger.refused_image = workload.image
        draft.interrupt(ending.reason, ending.message)
    elif ending.reason == Reason.DISRUPTED:
        _disrupted(draft, workload, ending)
    elif ending.reason == Reason.PARTLY_SCHEDULED:
        # Unequal pauses, so that two jobs that block each other do not come back together.
        ledger.retry_at = draft.now + 30 + sum(workload.name.encode()) % 60
        draft.interrupt(ending.reason, ending.message)
    else:
        _retry(draft, workload, ending)


def _retry(draft: Draft, workload: Workload, failure: Failure) -> None:
    retry = choose_retry(draft.ledger, failure.reason, draft.status.plan if workload.traits.trains else None)
    if retry not in (Retry.FROM_PREPARE, Retry.FROM_EVALUATION):
        _record(draft, workload, failure)
    match retry:
        case Retry.NEVER:
            draft.conclude(Phase.FAILED, failure.reason, failure.message)
        case Retry.FROM_PREPARE:
            draft.interrupt(failure.reason, failure.message)
        case Retry.WITH_A_LEANER_PLAN:
            out_of_memory.of_a_device(draft, failure)
        case Retry.WITH_MORE_POD_MEMORY:
            out_of_memory.of_a_pod(draft, workload, failure)
        case Retry.AFTER_A_BACK_OFF:
            _back_off(draft, failure)
    # Where the retry begins, whether it is free or not.
    if failure.reason in (Reason.RUN_FOLDER_DAMAGED, Reason.INPUTS_CHANGED):
        prepare.repeat(draft)
        draft.status.result = None
    elif failure.reason == Reason.ALIAS_MOVED and draft.stage is not JobStage.FINISHED:
        prepare.evaluate_again(draft, failure.reason, failure.message)


def _record(draft: Draft, workload: Workload, failure: Failure) -> None:
    failure.attempt = draft.run.attempt if workload.traits.trains else None
    draft.status.last_failure, draft.failure = failure, failure.reason


def _disrupted(draft: Draft, workload: Workload, disruption: Failure) -> None:
    ledger, checkpoints = draft.ledger, draft.status.checkpoints
    draft.run.disruptions += workload.traits.trains
    saved_step = checkpoints.latest.step if checkpoints and checkpoints.latest else 0
    saved_step += (draft.status.progress and draft.status.progress.answers) or 0
    progressed = saved_step > ledger.checkpoint_at_disruption
    ledger.checkpoint_at_disruption = saved_step
    runner = draft.seen.runner_of(workload.name)
    has_a_queue = bool(draft.spec.compute.queue or (runner and runner.queue))
    if workload.traits.trains and not has_a_queue and any(text in disruption.message for text in _NODE_LACKS_DISK):
        ledger.lacked_disk = True
    held_devices = workload.holds_devices and any(pod.node for pod in draft.seen.pods_of(workload.name))
    was_in_a_queue = has_a_queue and not workload.started and not held_devices  # which may take it back at will
    ledger.disruptions_without_progress = (
        0 if progressed else ledger.disruptions_without_progress + (not was_in_a_queue)
    )
    if ledger.disruptions_without_progress <= _FREE_DISRUPTIONS_WITHOUT_PROGRESS:
        draft.interrupt(Reason.DISRUPTED, f"{disruption.message} The run goes on from its last checkpoint, if any.")
        return
    message = (
        f"{disruption.message[:1500]} That makes {ledger.disruptions_without_progress} disruptions in a row with "
        "no new checkpoint. Lower checkpoints.everyMinutes, or use steadier nodes."
    )
    failure = Failure(reason=Reason.NO_PROGRESS, message=message)
    _record(draft, workload, failure)
    _back_off(draft, failure)


def _back_off(draft: Draft, failure: Failure) -> None:
    """Counts the failure toward backoffLimit. Publishing and a check have a count of their own."""
    limit = draft.spec.backoff_limit
    if draft.stage in (JobStage.PUBLISH, JobStage.CHECK):
        count = draft.ledger.publish_failures = draft.ledger.publish_failures + 1
    else:
        count = draft.run.failures = draft.run.failures + 1
    if count > limit:
        message = f"{failure.message} That is failure {count}, and backoffLimit is {limit}."
        draft.conclude(Phase.FAILED, failure.reason, message)
        return
    pause = back_off_seconds(count)
    draft.ledger.retry_at = draft.now + pause
    draft.interrupt(failure.reason, f"{failure.message} Retry {count} of {limit} follows in {pause} s.")
