"""What follows from each ending."""

from finetune_api.base import Json
from finetune_api.identity import publishing_hash
from finetune_api.plan import Plan
from finetune_api.reasons import NOT_WORTH_RETRYING, JobError, Reason
from finetune_api.reports import Failure, Outcome
from finetune_api.status import Phase, Role, Workload
from finetune_api.uris import join_uri
from finetune_operator.lifecycle.decision import Draft
from finetune_operator.lifecycle.endings import Ending, Finished
from finetune_operator.lifecycle.inputs import plan_of

FREE_FRUITLESS_DISRUPTIONS = 10
MOST_MEMORY_DOUBLINGS = 3
_FIRST_BACK_OFF_SECONDS = 10
_LONGEST_BACK_OFF_SECONDS = 300


def apply_ending(draft: Draft, workload: Workload, ending: Ending) -> None:
    if isinstance(ending, Finished):
        _finished(draft, workload.role, workload.publishing, ending.outcome)
    elif ending.reason == Reason.DISRUPTED:
        _disrupted(draft, workload, ending)
    elif ending.reason == Reason.PARTLY_SCHEDULED:
        # Unequal pauses, so that two jobs that block each other do not come back together.
        draft.ledger.retry_at = draft.now + 30 + sum(workload.name.encode()) % 60
        draft.interrupt(ending.reason, ending.message)
    else:
        ending.attempt = draft.run.attempt if workload.role == "train" else None
        draft.status.last_failure = ending
        if ending.reason in NOT_WORTH_RETRYING:
            draft.conclude(Phase.FAILED, ending.reason, ending.message)
        elif ending.reason == Reason.DEVICE_OUT_OF_MEMORY and workload.role == "train":
            _device_out_of_memory(draft, ending)
        elif ending.reason == Reason.POD_OUT_OF_MEMORY:
            _pod_out_of_memory(draft, workload, ending)
        else:
            _crashed(draft, ending)


def _finished(draft: Draft, role: Role, publishing: str | None, outcome: Outcome) -> None:
    ledger = draft.ledger
    draft.status.facts = outcome.facts or draft.status.facts
    ledger.workload = None
    if outcome.kind == "Prepared" or outcome.result is None:
        return
    is_whole_model = draft.run.tuning == "full" or (outcome.result.uri or "").endswith("model")
    uri = join_uri(draft.run.uri, "model" if is_whole_model else "adapter")
    draft.status.result = outcome.result.model_copy(update={"uri": uri})
    if role == "publish":
        ledger.published = publishing
        missed = " and ".join(outcome.unreached_trackers)
        ledger.remarks["trackers"] = missed and f" {missed} could not be reached; metrics.jsonl has every metric."
    else:
        ledger.trained = "Completed" if role == "train" else "Adopted"
        changed = ", ".join(outcome.changed_inputs)
        ledger.remarks["inputs"] = changed and f" Changed since then: {changed}. Change trigger to train again."


def accept_a_last_moment_result(draft: Draft) -> None:
    """An attempt that maxRunSeconds has ended may still finish within its grace period."""
    ledger = draft.ledger
    if ledger.verdict and ledger.verdict.reason == Reason.DEADLINE_EXCEEDED and draft.status.phase != Phase.FAILED:
        for pod in draft.seen.pods_of(draft.job.workload_name(ledger.run_number, "train", draft.run.attempt)):
            if pod.outcome and pod.outcome.kind == "Succeeded" and pod.outcome.result:
                ledger.verdict = None
                _finished(draft, "train", None, pod.outcome)


def has_more_to_publish(draft: Draft) -> bool:
    return draft.spec.publishes and draft.ledger.published != publishing_hash(draft.spec)


def succeed_if_done(draft: Draft) -> None:
    ledger, result = draft.ledger, draft.status.result
    if ledger.trained and result and not (ledger.verdict or ledger.workload or has_more_to_publish(draft)):
        how = (
            "This run was already finished, so nothing was trained"
            if ledger.trained == "Adopted"
            else "Training is done"
        )
        remarks = "".join(remark for _, remark in sorted(ledger.remarks.items()))
        draft.conclude(Phase.SUCCEEDED, ledger.trained, f"{how}. The result is in {result.uri}.{remarks}")


def _disrupted(draft: Draft, workload: Workload, disruption: Failure) -> None:
    ledger, checkpoints = draft.ledger, draft.status.checkpoints
    draft.run.disruptions += workload.role == "train"
    saved_step = checkpoints.latest.step if checkpoints and checkpoints.latest else 0
    progressed = saved_step > ledger.checkpoint_at_disruption
    ledger.checkpoint_at_disruption = saved_step
    ledger.fruitless_disruptions = 0 if progressed else ledger.fruitless_disruptions + 1
    if ledger.fruitless_disruptions <= FREE_FRUITLESS_DISRUPTIONS:
        draft.interrupt(Reason.DISRUPTED, f"{disruption.message} The run goes on from its last checkpoint, if any.")
        return
    draft.status.last_failure = Failure(
        attempt=draft.run.attempt if workload.role == "train" else None,
        reason=Reason.NO_PROGRESS,
        message=f"{disruption.message[:1500]} That makes {ledger.fruitless_disruptions} disruptions in a row with no "
        "new checkpoint. Lower checkpoints.everyMinutes, or use steadier nodes.",
    )
    _crashed(draft, draft.status.last_failure)


def _device_out_of_memory(draft: Draft, failure: Failure) -> None:
    draft.ledger.device_ooms += 1
    try:
        changes = _changes(draft.status.plan, plan_of(draft))
    except JobError as error:  # the next start names it
        draft.interrupt(failure.reason, f"{failure.message} {error.message}")
        return
    if changes:
        draft.interrupt(failure.reason, f"{failure.message} The next attempt is leaner: {changes}.")
        return
    draft.conclude(
        Phase.FAILED,
        failure.reason,
        f"{failure.message} No leaner plan is left. Add devices, use lora, lower dataset.maxLength, set "
        "deepspeed.offload, or leave compute.microBatchSize, gradientCheckpointing and deepspeed.stage unset.",
    )


def _changes(old: Plan | None, new: Plan) -> str:
    before, after = old.to_json() if old else {}, new.to_json()
    fields = ("microBatchSize", "gradientCheckpointing", "stage")
    changed = (field for field in fields if before.get(field) != after[field])
    return ", ".join(f"{field} {str(after[field]).lower()}" for field in changed)


def _pod_out_of_memory(draft: Draft, workload: Workload, failure: Failure) -> None:
    spec, ledger = draft.spec, draft.ledger
    if workload.role != "train":
        field, set_by_user = "the trainer container's memory in cpuPodTemplate", _sets_memory(spec.cpu_pod_template)
        ooms = ledger.prepare_ooms = ledger.prepare_ooms + 1
    else:
        field, set_by_user = "compute.memory", bool(spec.compute.memory)
        if _sets_memory(spec.pod_template):
            field, set_by_user = "the trainer container's memory in podTemplate", True
        elif set_by_user:
            field = f"compute.memory, now {spec.compute.memory},"
        ooms = ledger.pod_ooms = ledger.pod_ooms + 1

    if set_by_user:
        draft.conclude(Phase.FAILED, failure.reason, f"{failure.message} Raise {field} or remove it.")
    elif ooms > MOST_MEMORY_DOUBLINGS:
        draft.conclude(Phase.FAILED, failure.reason, f"{failure.message} Doubling it did not help; set {field}.")
    else:
        draft.interrupt(failure.reason, f"{failure.message} The next pods get twice as much.")


def _sets_memory(template: Json) -> bool:
    containers = template.get("spec", {}).get("containers", [])
    resources = next((each.get("resources") or {} for each in containers if each.get("name") == "trainer"), {})
    return any("memory" in (resources.get(side) or {}) for side in ("requests", "limits"))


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
