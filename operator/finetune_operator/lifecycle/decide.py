"""One pure step of a job's life: from what is seen to the next status and actions."""

from dataclasses import replace

from finetune_api.catalog.traits import HOST
from finetune_api.harmless_text import spelled_out
from finetune_api.reasons import JobError, Reason
from finetune_api.status.job import FINAL_PHASES, PHASES_OF_REST, JobStatus, Ledger, Phase, PhaseMessage
from finetune_api.status.reports import Outcome
from finetune_api.times import timestamp
from finetune_operator.lifecycle.decision import Decision, DeleteJob, Event
from finetune_operator.lifecycle.draft import Draft, JobStage
from finetune_operator.lifecycle.edits import apply_edits
from finetune_operator.lifecycle.failures.consequences import apply_ending
from finetune_operator.lifecycle.failures.endings import ending_of
from finetune_operator.lifecycle.following import move_followers, note_published
from finetune_operator.lifecycle.observation import Observation
from finetune_operator.lifecycle.requeue import expiry, needs_resync, seconds_until_due
from finetune_operator.lifecycle.schedule import check_if_due, show_next_time
from finetune_operator.lifecycle.scheduling.queueing import count_queued_time
from finetune_operator.lifecycle.scheduling.resizing import resize
from finetune_operator.lifecycle.stages import check, finish, prepare, publish, train
from finetune_operator.lifecycle.summary import display_of, set_phase
from finetune_operator.lifecycle.workloads.cleanup import Leftovers, count_held_time, held_devices, remove_leftovers
from finetune_operator.lifecycle.workloads.progress import absorb_reports, current_agent
from finetune_operator.lifecycle.workloads.starting import advance
from finetune_operator.settings import Settings


def decide(seen: Observation, settings: Settings, now: int) -> Decision:
    before = seen.job.status
    draft = Draft(seen, settings, now, before.model_copy(deep=True))
    draft.status.ledger = draft.status.ledger or Ledger(what="", how="", run_number=0)

    absorb_reports(draft)
    try:
        apply_edits(draft)
        _follow_workload(draft)
        finish.conclude_if_done(draft)
        note_published(draft)
        check_if_due(draft)
        finish.apply_suspension_and_deadline(draft)
        prepare.repeat_for_a_new_trainer(draft)
        prepare.repeat_for_long_rows(draft)
        resize(draft)
    except JobError as error:
        draft.ledger.spec_unreadable = isinstance(seen.job.parsed_spec, str)
        draft.conclude(Phase.FAILED, error.reason, error.message)

    note = _next_step(draft)
    if note is None:  # failed just now, which makes the workload a leftover
        draft.actions.clear()
        note = _next_step(draft)
    assert note
    show_next_time(draft)
    move_followers(draft)
    note = note.model_copy(update={"message": spelled_out(note.message)})  # kubectl prints U+202E as it is
    draft.events = [replace(event, message=spelled_out(event.message)) for event in draft.events]

    status = draft.status
    draft.ledger.cpu_image = settings.trainer_image(HOST)
    set_phase(status, note, seen.job.generation, now)
    count_queued_time(draft)
    status.transfer = agent.transfer if (agent := current_agent(draft)) else None
    status.teacher = (agent and agent.teaching) or status.teacher
    status.display = display_of(status)
    status.completion_time = (status.completion_time or timestamp(now)) if note.phase in FINAL_PHASES else None
    # The clock alone is no reason for a write.
    if (devices := held_devices(draft)) != draft.ledger.held_devices or status != before:
        count_held_time(draft, devices)
    if (expires_at := expiry(draft)) is not None and expires_at <= now:
        draft.actions.append(DeleteJob())
    events = _events(draft, before, note)
    return Decision(status, draft.actions, events, seconds_until_due(draft), needs_resync(draft), draft.failure)


def _follow_workload(draft: Draft) -> None:
    workload = draft.ledger.workload
    if workload is None:
        train.accept_a_last_moment_result(draft)
        return
    ending = ending_of(workload, draft.seen, draft.now)
    if workload.started:
        draft.ledger.waiting_since = None
    if ending and (isinstance(ending, Outcome) or not draft.spec.suspend):
        apply_ending(draft, workload, ending)


def _next_step(draft: Draft) -> PhaseMessage | None:
    """A job comes to rest only when its pods are gone, so a phase of rest always means that no device is held."""
    ledger = draft.ledger
    if ledger.sizing and ledger.workload is None:  # a standby goes with its attempt
        ledger.sizing.standby = None
    leftovers = remove_leftovers(draft)
    if draft.stage is JobStage.FINISHED or draft.spec.suspend:
        message = "No device is held. Set suspend to false to go on."
        rest = ledger.conclusion or PhaseMessage(phase=Phase.SUSPENDED, reason=Reason.SUSPENDED, message=message)
        return rest if leftovers == Leftovers.NONE or draft.status.phase == rest.phase else _stopping(draft, rest)
    if ledger.workload is None and (leftovers == Leftovers.ACTIVE or draft.now < (ledger.retry_at or 0)):
        return ledger.interruption or _between_workloads(draft)
    return advance(draft)


def _stopping(draft: Draft, rest: PhaseMessage) -> PhaseMessage:
    phase = draft.status.phase
    if phase is None or phase in PHASES_OF_REST:
        phase = Phase.PENDING
    return PhaseMessage(
        phase=phase, reason=Reason.STOPPING, message=f"The job will be {rest.phase} once its pods are gone."
    )


def _between_workloads(draft: Draft) -> PhaseMessage:
    if draft.stage is JobStage.PUBLISH:
        return publish.describe(draft)
    if draft.stage is JobStage.CHECK or draft.status.reason == Reason.CHECKING_INPUTS:
        return check.describe(draft)
    if draft.stage is JobStage.TRAIN and not draft.status.plan:
        return PhaseMessage(phase=Phase.PREPARING, reason=Reason.PREPARING, message=draft.status.message or "")
    return PhaseMessage(
        phase=Phase.PENDING, reason=Reason.STOPPING, message="Earlier pods of this job are still stopping."
    )


def _events(draft: Draft, before: JobStatus, note: PhaseMessage) -> list[Event]:
    if (before.reason, before.message) == (note.reason, note.message) or note.reason == Reason.STOPPING:
        return draft.events
    if any((event.reason, event.message) == (note.reason, note.message) for event in draft.events):
        return draft.events
    return [*draft.events, Event(note.phase in (Phase.FAILED, Phase.PENDING), note.reason, note.message)]
