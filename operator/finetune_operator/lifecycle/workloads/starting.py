"""Asking for the next workload, and seeing it through to running pods."""

import re
from dataclasses import asdict

from finetune_api.catalog.traits import ROLES, Role
from finetune_api.identity import evaluation_hash, publishing_hash
from finetune_api.reasons import NOT_WORTH_RETRYING, JobError, Reason
from finetune_api.status.job import Note, Phase, Workload
from finetune_operator.backends import backend_of
from finetune_operator.lifecycle.decision import AnnounceStart, CreateWorkload, Draft, Enqueue, Nudge, SetStallSeconds
from finetune_operator.lifecycle.inputs import check_spec, check_surroundings, overrides_of, plan_of, resolve_jobs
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
from finetune_operator.lifecycle.scheduling.resizing import nodes_to_ask_for
from finetune_operator.lifecycle.upgrades import trainer_hash, usable_image
from finetune_operator.planning.deepspeed_config import deepspeed_config
from finetune_operator.pod_templates import claims_of

_NUDGE_SECONDS = 10
_BY_A_POLICY = "denied the request|ValidatingAdmissionPolicy|failed calling webhook"  # whose codes vary
_REFUSALS = (Reason.BACKEND_UNAVAILABLE, Reason.QUOTA_EXCEEDED, Reason.CREATION_REFUSED)


def advance(draft: Draft) -> Note | None:
    """Returns what the status should say, or None if the job has failed instead."""
    ledger = draft.ledger
    if not (ledger.workload and ledger.workload.started):
        ledger.waiting_since = ledger.waiting_since or draft.now
    try:
        workload = ledger.workload = ledger.workload or _next_workload(draft)
        obstacle = _tend(draft, workload)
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
        return Note(phase=Phase.PENDING, reason=obstacle.reason, message=obstacle.message)
    return _note(draft, workload)


def publishing_note(draft: Draft) -> Note:
    if draft.status.result and draft.status.result.failed_gate:
        message = "Training is done, but the gate failed. Sending the metrics to the trackers."
        return Note(phase=Phase.PUBLISHING, reason=Reason.PUBLISHING, message=message)
    if draft.spec.evaluates:
        message = "Scoring the answers. If the gate holds, the result is published."
        return Note(phase=Phase.PUBLISHING, reason=Reason.PUBLISHING, message=message)
    return Note(phase=Phase.PUBLISHING, reason=Reason.PUBLISHING, message="Training is done. Publishing the result.")


def _next_workload(draft: Draft) -> Workload:
    ledger, run = draft.ledger, draft.run
    role: Role = "publish" if ledger.trained else "train" if draft.status.facts else "prepare"
    traits = ROLES[role]
    check_spec(draft.spec)
    if draft.job.defaults_conflict and not traits.follows_training:
        raise JobError(Reason.INVALID_SPEC, draft.job.defaults_conflict)
    image = usable_image(draft, role)
    resolve_jobs(draft)
    spec = draft.spec.located(ledger.results)
    check_surroundings(spec, draft.seen.surroundings, role)
    placement = placement_of(role, spec, draft.seen.surroundings)
    size = nodes_to_ask_for(draft) if traits.trains else 1
    if traits.trains:
        draft.status.plan = plan_of(draft, size)
        number = run.attempt = run.attempt + 1
    elif traits.reads_sources:
        overrides_of(draft)
        ledger.evaluation, ledger.prepared_for = evaluation_hash(draft.spec), trainer_hash(draft.spec)
        number = ledger.prepares = ledger.prepares + 1
    else:
        number = ledger.publishes = ledger.publishes + 1
    if not traits.follows_training:
        run.image = draft.settings.image_for(draft.spec, "train")
    ledger.interruption = ledger.retry_at = None
    return Workload(
        role=role,
        name=draft.job.workload_name(ledger.run_number, role, number),
        size=size,
        image=image,
        backend=draft.spec.compute.backend if traits.trains else None,
        publishing=publishing_hash(draft.spec) if not traits.trains else None,
        created_at=draft.now,
        awaits_nodes=ledger.was_partly_placed,  # an autoscaler that posts no Event may have been on its way
        **asdict(placement),
    )


def _tend(draft: Draft, workload: Workload) -> Obstacle | None:
    seen = draft.seen
    children = {child.kind: child for child in seen.children if child.name == workload.name}
    files = children.get("ConfigMap")
    if files and files.stall_seconds != str(draft.spec.stall_seconds):
        draft.actions.append(SetStallSeconds(files, draft.spec.stall_seconds))
    if workload.started:
        if files and workload.size > 1 and not files.tells_of_the_start:
            draft.actions.append(AnnounceStart(files))
        if (standby := draft.ledger.standby) and lacks_objects(draft, standby):
            draft.actions.append(CreateWorkload(is_standby=True))
        return None

    if lacks_objects(draft, workload):
        return _create(draft, workload)

    refuse_resizing_in_a_queue(draft, workload)
    runner = seen.runner_of(workload.name)
    if runner and runner.suspended and not runner.queue and (queue := draft.spec.compute.queue):
        draft.actions.append(Enqueue(runner, queue))
    if runner and refused_pods(workload, seen) and draft.now - runner.nudged_at >= _NUDGE_SECONDS:
        draft.actions.append(Nudge(runner, draft.now))
    return queue_obstacle(draft, workload) or obstacle_of(workload, seen, draft.now)


def lacks_objects(draft: Draft, workload: Workload) -> bool:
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
    return CreateWorkload(near_devices=is_tied_to_a_place or workload.takes_devices or bool(workload.device_nodes))


def _note(draft: Draft, workload: Workload) -> Note:
    if workload.traits.reads_sources:
        devices = "No device is claimed yet."
        if workload.takes_devices:
            devices = "It asks for the devices too, so that a new claim gets its disk in their zone."
        work = "Checking what the finished run has yet to answer." if draft.ledger.trained_earlier else None
        message = f"{work or 'Checking access, and tokenizing the rows.'} {devices}"
        return Note(phase=Phase.PREPARING, reason=Reason.PREPARING, message=message)
    if workload.traits.follows_training:
        return publishing_note(draft)
    attempt = f"Attempt {draft.run.attempt}"
    if not workload.started:
        pods = "its pod" if workload.size == 1 else f"its {workload.size} pods"
        return Note(phase=Phase.STARTING, reason=Reason.STARTING, message=f"{attempt} is waiting for {pods} to run.")
    if draft.ledger.trained_earlier or (draft.status.progress and draft.status.progress.total_answers is not None):
        return Note(phase=Phase.RUNNING, reason=Reason.EVALUATING, message=f"{attempt} is evaluating the tuned model.")
    nodes = draft.spec.compute.nodes
    fewer = f" on {workload.size} of {nodes} nodes" if workload.size < nodes and draft.spec.compute.is_elastic else ""
    return Note(phase=Phase.RUNNING, reason=Reason.TRAINING, message=f"{attempt} is training{fewer}{workload.origin}.")
