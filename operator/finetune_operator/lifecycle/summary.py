"""The conditions follow from the phase alone, so no wrong combination can be written."""

from finetune_api.status.job import PHASES_OF_REST, Condition, JobStatus, Note, Phase
from finetune_api.times import timestamp

_HOLDS_IN = {
    "Ready": {Phase.SUCCEEDED},
    "Reconciling": set(Phase) - set(PHASES_OF_REST),
    "Stalled": {Phase.FAILED},
    "Complete": {Phase.SUCCEEDED},
    "Failed": {Phase.FAILED},
    "Suspended": {Phase.SUSPENDED},
}


def show(status: JobStatus, note: Note, generation: int, now: int) -> None:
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
