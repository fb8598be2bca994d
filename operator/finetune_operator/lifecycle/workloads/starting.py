"""Asking for the next workload, and seeing it through to running pods."""

import re
from dataclasses import asdict

from finetune_api import VERSION
from finetune_api.catalog.traits import ROLES, Role
from finetune_api.identity import publishing_hash
from finetune_api.protocol import job_file, labels
from finetune_api.reasons import NOT_WORTH_RETRYING, JobError, Reason
from finetune_api.status.job import Phase, PhaseMessage, Workload
from finetune_operator.backends import backend_of
from finetune_operator.lifecycle.decision import CreateWorkload, PatchChild
from finetune_operator.lifecycle.draft import Draft, JobStage
from finetune_operator.lifecycle.inputs import check_spec, check_surroundings, overrides_of, resolve_jobs
from finetune_operator.lifecycle.runs import needed_runs
from finetune_operator.lifecycle.scheduling.obstacles import (
    Obstacle,
    missing_kind,
    obstacle_of,
    refusal_obstacle,
    refused_pods,
)
from finetune_operator.lifecycle.scheduling.placement import placement_of
from finetune_operator.lifecycle.scheduling.queueing import (
    is_queued,
    queue_obstacle,
    queued_note,
    refuse_resizing_in_a_queue,
)
from finetune_operator.lifecycle.stages import STAGES
from finetune_operator.planning.deepspeed_config import deepspeed_config
from finetune_operator.pod_templates import claims_of

_NUDGE_SECONDS = 10
_BY_A_POLICY = "denied the request|ValidatingAdmissionPolicy|failed calling webhook"  # whose codes vary
_REFUSALS = (Reason.BACKEND_UNAVAILABLE, Reason.QUOTA_EXCEEDED, Reason.CREATION_REFUSED)


def advance(draft: Draft) -> PhaseMessage | None:
    """Starts or maintains the stage's workload. Returns what the status should say, or None if the job has failed."""
    ledger = draft.ledger
    if not (ledger.workload and ledger.workload.started):
        ledger.waiting_since = ledger.waiting_since or draft.now
    try:
        workload = ledger.workload = ledger.workload or _next_workload(draft)
        obstacle = _maintain(draft, workload)
        if obstacle is None and is_queued(draft, workload):
            return queued_note(draft, workload)
    except JobError as error:
        if error.reason in NOT_WORTH_RETRYING:
            draft.conclude(Phase.FAILED, error.reason, error.message)
            return None
        obstacle = Obstacle(error.reason, error.message)
        if error.reason == Reason.WAITING_FOR_JOB:  # as long as that one trains
            ledger.waiting_since = None

    deadline = draft.spec.start_deadline_seconds
    if deadline and ledger.waiting_since and (ledger.queued_since or draft.now) - ledger.waiting_since >= deadline:
        message = f"The pods were not all running within startDeadlineSeconds, {deadline}."
        cause = obstacle.message if obstacle else "Raise it."
        draft.conclude(Phase.FAILED, Reason.START_DEADLINE_EXCEEDED, f"{message} {cause}")
        return None
    if obstacle:
        return PhaseMessage(phase=Phase.PENDING, reason=obstacle.reason, message=obstacle.message)
    return STAGES[workload.role].describe(draft, workload)


def _next_workload(draft: Draft) -> Workload:
    ledger, role = draft.ledger, draft.stage.value
    traits = ROLES[role]
    check_spec(draft.spec)
    if draft.job.defaults_conflict and not traits.follows_training:
        raise JobError(Reason.INVALID_SPEC, draft.job.defaults_conflict)
    image = _usable_image(draft, role)
    resolve_jobs(draft)
    spec = draft.spec.located(ledger.results)
    check_surroundings(spec, draft.seen.surroundings, role)
    placement = placement_of(role, spec, draft.seen.surroundings)
    number, size = STAGES[role].begin(draft)
    if draft.stage in (JobStage.PREPARE, JobStage.TRAIN):
        draft.run.image = draft.settings.image_for(draft.spec, "train")
    ledger.interruption = ledger.retry_at = None
    return Workload(
        role=role,
        name=draft.job.workload_name(ledger.run_number, role, number),
        size=size,
        image=image,
        backend=draft.spec.compute.backend if traits.trains else None,
        publishing=publishing_hash(draft.spec) if draft.stage in (JobStage.PREPARE, JobStage.PUBLISH) else None,
        created_at=draft.now,
        awaits_nodes=ledger.was_partly_placed,  # an autoscaler that posts no Event may have been on its way
        **asdict(placement),
    )


def _usable_image(draft: Draft, role: Role) -> str:
    """The image of the next workload. Raises JobError if that has proved to be of another release."""
    image = draft.settings.image_for(draft.spec, role)
    if image != draft.ledger.refused_image:
        return image
    if draft.job.own_spec and draft.job.own_spec.image:
        cure = f"Remove image, or set it to one that is built on the trainer of {VERSION}."
    else:
        value = "jobDefaults.image" if draft.spec.image else "trainerImages"
        cure = f"Remove it from the chart's {value}, or name one there that is built on the trainer of {VERSION}."
    raise JobError(
        Reason.TRAINER_MISMATCH,
        f"The trainer image {image} is of another release than the operator, which is {VERSION}. {cure} The run then "
        "goes on from its last checkpoint, if any.",
    )


def _maintain(draft: Draft, workload: Workload) -> Obstacle | None:
    """Creates and updates the workload's objects, and returns what keeps its pods from running."""
    seen = draft.seen
    children = {child.kind: child for child in seen.children if child.name == workload.name}
    files = children.get("ConfigMap")
    if files and files.stall_seconds != str(draft.spec.stall_seconds):
        draft.actions.append(PatchChild(files, {"data": {job_file.STALL_FILE: str(draft.spec.stall_seconds)}}))
    if workload.started:
        if files and workload.size > 1 and not files.announces_start:
            # This starts the clock on the agents' wait for each other.
            draft.actions.append(PatchChild(files, {"data": {job_file.STARTED_FILE: "true"}}))
        if (standby := draft.ledger.standby) and lacks_objects(draft, standby):
            draft.actions.append(CreateWorkload(is_standby=True))
        return None

    if lacks_objects(draft, workload):
        return _create(draft, workload)

    refuse_resizing_in_a_queue(draft, workload)
    runner = seen.runner_of(workload.name)
    if runner and runner.suspended and not runner.queue and (queue := draft.spec.compute.queue):
        # Kueue may hold back even a Job that names no queue, such as prepare's, and would never admit it.
        draft.actions.append(PatchChild(runner, {"metadata": {"labels": {labels.QUEUE: queue}}}, is_routine=False))
    if runner and refused_pods(workload, seen) and draft.now - runner.nudged_at >= _NUDGE_SECONDS:
        # Any change of the runner ends its controller's back-off.
        draft.actions.append(PatchChild(runner, {"metadata": {"annotations": {labels.NUDGED_AT: str(draft.now)}}}))
    return queue_obstacle(draft, workload) or obstacle_of(workload, seen, draft.now)


def lacks_objects(draft: Draft, workload: Workload) -> bool:
    """Whether any of the workload's objects, other than its pods, has yet to be created."""
    backend = backend_of(workload)
    kinds = {"ConfigMap", backend.kind, *backend.companions}
    kinds |= {"NetworkPolicy"} if workload.traits.trains and draft.settings.network_policy.enabled else set()
    kinds |= {"ResourceClaimTemplate"} if workload.holds_devices and draft.spec.compute.device_class else set()
    return bool(kinds - {child.kind for child in draft.seen.children if child.name == workload.name})


def _create(draft: Draft, workload: Workload) -> Obstacle | None:
    refusal, before = draft.seen.refusal, draft.job.status
    if refusal is None or refusal.workload != workload.name:
        # A restarted operator has forgotten the refusal, and must not take it back before it has asked again.
        was_refused = before.phase == Phase.PENDING and before.ledger and before.ledger.workload == workload
        reason = next((each for each in _REFUSALS if was_refused and each == before.reason), None)
        obstacle = Obstacle(reason, before.message or "") if reason else None
    elif refusal.code == 404 and (absent := missing_kind(refusal.kind or backend_of(workload).kind)):
        obstacle = absent
    elif refusal.code in (403, 404) or re.search(_BY_A_POLICY, refusal.message):
        obstacle = refusal_obstacle(refusal.message, workload.role)
    else:
        raise JobError(
            Reason.INVALID_SPEC,
            f"Kubernetes refuses the job's pods: {refusal.message[:1500]}. Correct podTemplate, cpuPodTemplate, "
            "env, envFrom or compute.",
        )
    draft.actions.append(_creation(draft, workload))
    return obstacle


def _creation(draft: Draft, workload: Workload) -> CreateWorkload:
    if workload.traits.trains:
        assert draft.status.plan
        return CreateWorkload(deepspeed=deepspeed_config(draft.spec, draft.status.plan, overrides_of(draft)))
    names = claims_of(draft.spec.located(draft.ledger.results), workload.role)
    claims = map(draft.seen.surroundings.claims.get, names)
    is_tied_to_a_place = any(claim and not (claim.bound and claim.shared) for claim in claims)
    near_devices = is_tied_to_a_place or workload.takes_devices or bool(workload.device_nodes)
    return CreateWorkload(near_devices=near_devices, needed_runs=needed_runs(draft))
