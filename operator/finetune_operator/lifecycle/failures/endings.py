"""How a workload ended, told from its pods."""

from finetune_api import VERSION
from finetune_api.reasons import NOT_WORTH_RETRYING, Reason
from finetune_api.status.job import Workload
from finetune_api.status.reports import Failure, Outcome
from finetune_operator.backends import backend_of
from finetune_operator.lifecycle.observation import Observation
from finetune_operator.lifecycle.pods import Pod
from finetune_operator.lifecycle.scheduling.start_limits import late_for_the_queue, note_placement, overdue_start

# Long enough for Kubernetes to notice a lost node, which is the usual cause.
WAIT_FOR_A_CAUSE_SECONDS = 90
# The reasons that a pod may give. Any other counts as a crash.
_REPORTABLE = NOT_WORTH_RETRYING | {
    Reason.CRASHED,
    Reason.STALLED,
    Reason.PEER_LOST,
    Reason.PEER_UNREACHABLE,
    Reason.DEVICE_ERROR,
    Reason.DEVICE_UNAVAILABLE,
    Reason.COMMUNICATION_ERROR,
    Reason.HUB_UNAVAILABLE,
    Reason.STORE_UNAVAILABLE,
    Reason.PUBLISH_FAILED,
    Reason.SCORER_FAILED,
    Reason.TEACHER_UNAVAILABLE,
    Reason.ALIAS_MOVED,
    Reason.RUN_FOLDER_DAMAGED,
    Reason.CHECKPOINT_LAYOUT_CHANGED,
    Reason.DEVICE_OUT_OF_MEMORY,
    Reason.POD_OUT_OF_MEMORY,
    Reason.INPUTS_CHANGED,
    Reason.TRAINER_MISMATCH,
}
_REFUSAL_BY_0_1_0 = "for JobFile formatVersion"  # pydantic's words, in the crash with which that trainer meets job.json
_OVER_DISK_LIMIT = (
    "Usage of EmptyDir volume",
    "ephemeral local storage usage exceeds",
    "local ephemeral storage limit",
)


Ending = Outcome | Failure  # the outcome of a workload that did its work, or why it did not


def ending_of(workload: Workload, seen: Observation, now: int) -> Ending | None:
    """None while the workload goes on. Also notes in `workload` its pods, and since when they wait."""
    pods = seen.pods_of(workload.name)
    _note_pods(workload, pods)
    note_placement(workload, pods, seen, now)
    for pod in pods:
        if (outcome := pod.outcome) and _is_complete(outcome, workload):
            return outcome
    measured = (pod.outcome for pod in pods if pod.outcome and pod.outcome.kind == "Measured")
    if workload.traits.trains and (outcome := next((each for each in measured if each.device_bytes), None)):
        return outcome
    if disruption := _disruption(workload, pods, seen):  # outranks the survivors' errors
        return late_for_the_queue(workload, pods, seen) or disruption

    ended = sorted(
        (pod for pod in pods if pod.exit or pod.restarted), key=lambda pod: pod.exit.time if pod.exit else now
    )
    failures = [_failure_of(pod) for pod in ended]
    if cause := next((failure for failure in failures if failure.reason != Reason.PEER_LOST), None):
        return cause
    if failures:
        workload.unexplained_since = workload.unexplained_since or now
        all_have_reported = sum(pod.exit is not None for pod in ended) == workload.size
        if all_have_reported or now - workload.unexplained_since >= WAIT_FOR_A_CAUSE_SECONDS:
            return failures[0]

    return overdue_start(workload, pods, seen, now)


def _note_pods(workload: Workload, pods: list[Pod]) -> None:
    for pod in sorted(pods, key=lambda pod: not pod.gone):
        workload.pod_uids.setdefault(pod.name, pod.uid)
    present = [pod for pod in pods if not pod.gone]
    workload.started = workload.started or sum(pod.has_run for pod in present) == workload.size


def _is_complete(outcome: Outcome, workload: Workload) -> bool:
    if workload.traits.only_looks:
        return outcome.kind == "Checked"
    if outcome.kind == "Prepared":
        return workload.traits.reads_sources and bool(outcome.facts or outcome.folder_suffix)
    return outcome.kind == "Succeeded" and outcome.result is not None


def _disruption(workload: Workload, pods: list[Pod], seen: Observation) -> Failure | None:
    by_uid, runner = {pod.uid: pod for pod in pods}, seen.runner_of(workload.name)
    for name, uid in workload.pod_uids.items():
        pod = by_uid.get(uid)
        eviction = (pod and pod.disruption) or seen.warning(uid, "Evicted")
        if eviction and any(text in eviction for text in _OVER_DISK_LIMIT):
            return _failure(
                Reason.DISK_FULL, f"Pod {name} was evicted: {eviction.rstrip('. ')}. Raise compute.scratch."
            )
        if eviction:
            return _failure(Reason.DISRUPTED, f"Pod {name} was evicted: {eviction.rstrip('. ')}.")
    for name, uid in workload.pod_uids.items():
        if uid not in by_uid or by_uid[uid].leaving:
            if runner and runner.suspended:
                return _failure(Reason.DISRUPTED, f"{workload.name} was preempted by its queue.")
            return _failure(Reason.DISRUPTED, f"Pod {name} was deleted.")
    for pod in pods:
        if pod.outcome and pod.outcome.kind == "Stopped":
            return _failure(Reason.DISRUPTED, f"Pod {pod.name} stopped on a signal.")
        if pod.exit and pod.exit.reason == "Unknown" and not pod.outcome:  # how a runtime finds it after a reboot
            return _failure(Reason.DISRUPTED, f"The node of pod {pod.name} restarted.")

    if workload.pod_uids and (runner is None or runner.deleting):
        return _failure(Reason.DISRUPTED, f"{workload.name} was deleted.")
    if runner and runner.finished and not pods:
        return _failure(Reason.DISRUPTED, f"The pod of {workload.name} went before its report was read.")
    for pod in pods:
        if pod.finished and not pod.exit:
            gave_up = backend_of(workload).waiting_container, "Error"
            if any((each.container, each.reason) == gave_up for each in pod.waiting):
                message = f"Pod {pod.name} gave up waiting for the master pod to run, so its devices are given back"
                return _failure(Reason.PARTLY_SCHEDULED, f"{message} for a while. Check the master's Events.")
            return _failure(
                Reason.CRASHED, f"Pod {pod.name} failed before the trainer started{_failed_container(pod)}."
            )
    return None


def _failed_container(pod: Pod) -> str:
    return next((f": container {each.container}: {each.message}" for each in pod.waiting if each.reason == "Error"), "")


def _failure_of(pod: Pod) -> Failure:
    if pod.exit is None:
        return _failure(Reason.PEER_LOST, f"The trainer in pod {pod.name} restarted, and Kubernetes kept no cause.")
    if pod.outcome and pod.outcome.failure:
        reported = pod.outcome.failure
        if _REFUSAL_BY_0_1_0 in reported.message:
            return _failure(Reason.TRAINER_MISMATCH, f"The trainer is of release 0.1.0, and the operator of {VERSION}.")
        return reported.model_copy(update={} if reported.reason in _REPORTABLE else {"reason": Reason.CRASHED})
    if pod.exit.reason == "OOMKilled":
        return _failure(Reason.POD_OUT_OF_MEMORY, f"Pod {pod.name} ran out of memory.")
    if pod.exit.runtime_message:
        return _failure(
            Reason.CRASHED,
            f"The trainer in pod {pod.name} could not start: {pod.exit.runtime_message}. "
            "Check that image is built on this project's trainer image.",
        )
    return _failure(
        Reason.CRASHED,
        f"The trainer in pod {pod.name} exited with code {pod.exit.code} and left no readable report. "
        "If image is set, check that it is built on this project's trainer image.",
    )


def _failure(reason: Reason, message: str) -> Failure:
    return Failure(reason=reason, message=message[:2048])
