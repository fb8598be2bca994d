"""What the status shows at a glance: the phase, the conditions, and kubectl's columns."""

from finetune_api.reasons import Reason
from finetune_api.status.job import PHASES_OF_REST, Condition, Display, JobStatus, Phase, PhaseMessage
from finetune_api.times import format_duration, timestamp

_HOLDS_IN = {
    "Ready": {Phase.SUCCEEDED},
    "Reconciling": set(Phase) - set(PHASES_OF_REST),
    "Stalled": {Phase.FAILED},
    "Complete": {Phase.SUCCEEDED},
    "Failed": {Phase.FAILED},
    "Suspended": {Phase.SUSPENDED},
}


def set_phase(status: JobStatus, note: PhaseMessage, generation: int, now: int) -> None:
    """The conditions follow from the phase alone, so no wrong combination can be written."""
    status.phase, status.reason, status.message = note.phase, note.reason, note.message
    status.observed_generation = generation
    changed_at = {(each.type, each.status == "True"): each.last_transition_time for each in status.conditions}
    status.conditions = []
    for kind, phases in _HOLDS_IN.items():
        holds = note.phase in phases
        status.conditions.append(
            Condition(
                type=kind,
                status="True" if holds else "False",
                reason=note.reason,
                message=note.message if holds else "",
                observed_generation=generation,
                last_transition_time=changed_at.get((kind, holds), timestamp(now)),
            )
        )


def display_of(status: JobStatus) -> Display | None:
    progress, transfer = status.progress, status.transfer
    moving = transfer and f"{transfer.action} {min(100, 100 * transfer.bytes // max(1, transfer.total_bytes))}%"
    if not moving and status.phase == Phase.PREPARING and (asked := status.teacher) and asked.total_answers:
        moving = f"teacher {asked.answers}/{asked.total_answers}"
    if progress is None:
        score = _first_score(status)
        return Display(progress=moving or "", score=score) if moving or score else None
    if progress.total_answers and status.reason == Reason.EVALUATING and not moving:
        moving = f"answering {100 * (progress.answers or 0) // progress.total_answers}%"
    remaining = progress.remaining_seconds if status.phase == Phase.RUNNING else None
    return Display(
        progress=f"{progress.step}/{progress.total_steps}" + (f", {moving}" if moving else ""),
        loss=None if progress.loss is None else f"{progress.loss:.4g}",
        eta=format_duration(remaining) if remaining else None,
        score=_first_score(status),
    )


def _first_score(status: JobStatus) -> str | None:
    if not (status.result and status.result.scores):
        return None
    score = status.result.scores[0]
    base = "" if score.base is None else f" (base {score.base:.3g})"
    return f"{score.metric}={score.tuned:.3g}{base}"
