"""What follows from each ending."""

from finetune_api.catalog.traits import ROLES, Role
from finetune_api.identity import changed_defaults, evaluation_hash, folder_suffixes, publishing_hash
from finetune_api.quantities import describe_bytes
from finetune_api.reasons import NOT_WORTH_RETRYING, JobError, Reason
from finetune_api.spec.uris import ResultKind, join_uri
from finetune_api.status.job import Phase, Workload
from finetune_api.status.reports import Failure, Outcome
from finetune_api.status.warnings import OF_PUBLISHING
from finetune_operator.lifecycle.decision import Draft
from finetune_operator.lifecycle.failures import out_of_memory
from finetune_operator.lifecycle.failures.endings import Ending, Finished
from finetune_operator.lifecycle.warnings import add_warnings, drop_warning, replace_warnings

FREE_FRUITLESS_DISRUPTIONS = 10
_FREE_INPUT_CHANGES = 3
FREE_ALIAS_MOVES = 32
_NODE_LACKS_DISK = ("low on resource: ephemeral-storage", "DiskPressure")  # the kubelet's words
_FIRST_BACK_OFF_SECONDS = 10
_LONGEST_BACK_OFF_SECONDS = 300


def apply_ending(draft: Draft, workload: Workload, ending: Ending) -> None:
    out_of_memory.note_device(draft, workload)
    draft.ledger.was_partly_placed = not isinstance(ending, Finished) and ending.reason == Reason.PARTLY_SCHEDULED
    if isinstance(ending, Finished) and ending.outcome.kind == "Measured":
        size = describe_bytes(ending.outcome.device_bytes or 0)
        draft.interrupt(Reason.REPLANNED, f"The device has {size}, so the job is planned again for that.")
    elif isinstance(ending, Finished):
        _finished(draft, workload.role, workload.publishing, ending.outcome)
    elif ending.reason == Reason.TRAINER_MISMATCH:
        draft.ledger.refused_image = workload.image
        draft.interrupt(ending.reason, ending.message)
    elif ending.reason == Reason.DISRUPTED:
        _disrupted(draft, workload, ending)
    elif ending.reason == Reason.PARTLY_SCHEDULED:
        # Unequal pauses, so that two jobs that block each other do not come back together.
        draft.ledger.retry_at = draft.now + 30 + sum(workload.name.encode()) % 60
        draft.interrupt(ending.reason, ending.message)
    elif ending.reason == Reason.INPUTS_CHANGED and draft.ledger.input_changes < _FREE_INPUT_CHANGES:
        draft.ledger.input_changes += 1
        draft.interrupt(ending.reason, ending.message)
        _go_back_to_prepare(draft)
    elif ending.reason == Reason.ALIAS_MOVED and draft.ledger.alias_moves < FREE_ALIAS_MOVES:
        draft.ledger.alias_moves += 1
        evaluate_again(draft, ending.reason, ending.message)
    else:
        ending.attempt = draft.run.attempt if workload.traits.trains else None
        draft.status.last_failure, draft.failure = ending, ending.reason
        if ending.reason in NOT_WORTH_RETRYING:
            draft.conclude(Phase.FAILED, ending.reason, ending.message)
        elif ending.reason == Reason.DEVICE_OUT_OF_MEMORY and workload.traits.trains:
            out_of_memory.of_a_device(draft, ending)
        elif ending.reason == Reason.POD_OUT_OF_MEMORY:
            out_of_memory.of_a_pod(draft, workload, ending)
        else:
            _crashed(draft, ending)
            if ending.reason in (Reason.RUN_FOLDER_DAMAGED, Reason.INPUTS_CHANGED):
                _go_back_to_prepare(draft)
            elif ending.reason == Reason.ALIAS_MOVED and not draft.ledger.verdict:
                evaluate_again(draft, ending.reason, ending.message)


def _finished(draft: Draft, role: Role, publishing: str | None, outcome: Outcome) -> None:
    ledger = draft.ledger
    draft.status.facts = outcome.facts or draft.status.facts
    ledger.workload = None
    if ROLES[role].reads_sources and outcome.folder_suffix:
        _take_own_folder(draft, outcome.folder_suffix)
        return
    # Prepare has looked at everything afresh, so what it does not repeat holds no longer.
    for reason in OF_PUBLISHING if ROLES[role].follows_training else ():
        drop_warning(draft, reason)
    (replace_warnings if ROLES[role].reads_sources else add_warnings)(draft, outcome.warnings)
    if outcome.kind == "Prepared" or outcome.result is None:
        ledger.trained_earlier = (ledger.trained_earlier or "Adopted") if outcome.is_trained else None
        return
    uri = join_uri(draft.run.uri, ResultKind.MODEL if draft.run.tuning == "full" else outcome.result.kind)
    earlier, draft.status.result = draft.status.result, outcome.result.model_copy(update={"uri": uri})
    if ROLES[role].follows_training:
        if earlier and outcome.result.scores:  # which have taken the samples' room in the message
            draft.status.result.samples = earlier.samples
        ledger.published = publishing
        missed = " and ".join(outcome.unreached_trackers)
        ledger.remarks["trackers"] = missed and f" {missed} could not be reached; metrics.jsonl has every metric."
    else:
        ledger.trained = ledger.trained_earlier or ("Completed" if ROLES[role].trains else "Adopted")
        ledger.trained_earlier = None
        changed = ", ".join(outcome.changed_inputs)
        ledger.remarks["inputs"] = changed and f" Changed since then: {changed}. Change trigger to train again."


def _take_own_folder(draft: Draft, suffix: str) -> None:
    """The folder holds a run with the same hash and other settings, so prepare starts again in another."""
    run, suffixes = draft.run, folder_suffixes(changed_defaults(draft.spec)).values()
    if draft.spec.run_name or suffix not in suffixes or suffix[1:] in run.name.split("-")[-len(suffixes) :]:
        raise JobError(
            Reason.OUTPUT_CONFLICT, f"{run.uri} holds another run. Change trigger, or move that folder away."
        )
    message = f"{run.uri} is that of a run with other settings, so this one takes {run.uri}{suffix}."
    run.name, run.uri = run.name + suffix, run.uri + suffix
    draft.interrupt(Reason.SPEC_CHANGED, message)


def accept_a_last_moment_result(draft: Draft) -> None:
    """An attempt that maxRunSeconds has ended may still finish within its grace period."""
    ledger = draft.ledger
    if ledger.verdict and ledger.verdict.reason == Reason.DEADLINE_EXCEEDED and draft.status.phase != Phase.FAILED:
        for pod in draft.seen.pods_of(draft.job.workload_name(ledger.run_number, "train", draft.run.attempt)):
            if pod.outcome and pod.outcome.kind == "Succeeded" and pod.outcome.result:
                ledger.verdict = None
                _finished(draft, "train", None, pod.outcome)


def has_more_to_publish(draft: Draft) -> bool:
    facts = draft.status.facts
    has_work = draft.spec.publishes or bool(facts and facts.needs_merging)
    return has_work and draft.ledger.published != publishing_hash(draft.spec)


def has_a_new_evaluation(draft: Draft) -> bool:
    return draft.ledger.evaluation != evaluation_hash(draft.spec)


def evaluate_again(draft: Draft, reason: str, message: str) -> None:
    """Prepare finds out which answers the finished run lacks. Only if it lacks any does an attempt follow."""
    status, ledger = draft.status, draft.ledger
    ledger.trained_earlier = ledger.trained or ledger.trained_earlier
    status.facts = status.plan = ledger.trained = ledger.published = None
    if status.result:
        status.result.scores = status.result.gate = None
    draft.interrupt(reason, message)


def conclude_if_done(draft: Draft) -> None:
    ledger, result = draft.ledger, draft.status.result
    if not (ledger.trained and result) or ledger.verdict or ledger.workload:
        return
    if has_a_new_evaluation(draft):
        evaluate_again(draft, Reason.SPEC_CHANGED, "evaluation was edited during training, and is applied now.")
    elif has_more_to_publish(draft):
        return
    elif gate := result.failed_gate:
        draft.conclude(Phase.FAILED, Reason.GATE_FAILED, gate.message)
    else:
        was_adopted = ledger.trained == "Adopted"
        how = "This run was already finished, so nothing was trained" if was_adopted else "Training is done"
        how += ". The gate holds" if result.gate else ""
        how += f". {result.gate.note.rstrip('.')}" if result.gate and result.gate.note else ""
        remarks = "".join(remark for _, remark in sorted(ledger.remarks.items()))
        draft.conclude(Phase.SUCCEEDED, ledger.trained, f"{how}. The result is in {result.uri}.{remarks}")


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
    ledger.fruitless_disruptions = 0 if progressed else ledger.fruitless_disruptions + (not was_in_a_queue)
    if ledger.fruitless_disruptions <= FREE_FRUITLESS_DISRUPTIONS:
        draft.interrupt(Reason.DISRUPTED, f"{disruption.message} The run goes on from its last checkpoint, if any.")
        return
    draft.status.last_failure = Failure(
        attempt=draft.run.attempt if workload.traits.trains else None,
        reason=Reason.NO_PROGRESS,
        message=f"{disruption.message[:1500]} That makes {ledger.fruitless_disruptions} disruptions in a row with no "
        "new checkpoint. Lower checkpoints.everyMinutes, or use steadier nodes.",
    )
    draft.failure = Reason.NO_PROGRESS
    _crashed(draft, draft.status.last_failure)


def _go_back_to_prepare(draft: Draft) -> None:
    """Prepare finds out what the run folder still holds, and makes the rest again."""
    status, ledger = draft.status, draft.ledger
    status.facts = status.plan = status.result = ledger.trained = ledger.published = None


def _crashed(draft: Draft, failure: Failure) -> None:
    limit = draft.spec.backoff_limit
    if draft.ledger.trained:
        count = draft.ledger.publish_failures = draft.ledger.publish_failures + 1
    else:
        count = draft.run.failures = draft.run.failures + 1
    if count > limit:
        message = f"{failure.message} That is failure {count}, and backoffLimit is {limit}."
        draft.conclude(Phase.FAILED, failure.reason, message)
        return
    pause = min(_LONGEST_BACK_OFF_SECONDS, _FIRST_BACK_OFF_SECONDS * 2 ** min(count - 1, 10))
    draft.ledger.retry_at = draft.now + pause
    draft.interrupt(failure.reason, f"{failure.message} Retry {count} of {limit} follows in {pause} s.")
