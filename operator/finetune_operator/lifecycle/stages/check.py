"""A scheduled job's first stage: a pod with no device finds the run for the inputs as they are now."""

from finetune_api.reasons import Reason
from finetune_api.spec.uris import join_uri
from finetune_api.status.job import Phase, PhaseMessage, Workload
from finetune_api.status.reports import Outcome
from finetune_operator.lifecycle.decision import Event
from finetune_operator.lifecycle.draft import Draft
from finetune_operator.lifecycle.runs import begin_run, run_name

# The same inputs would hold the devices as long again, and end the same way.
_NOT_TRIED_AGAIN = (Reason.DIVERGED, Reason.DEADLINE_EXCEEDED)


def begin(draft: Draft) -> tuple[int, int]:
    draft.ledger.checks += 1
    return draft.ledger.checks, 1


def describe(draft: Draft, workload: Workload | None = None) -> PhaseMessage:
    message = "Looking whether a run has trained on the inputs as they are now. No device is claimed."
    return PhaseMessage(phase=Phase.PREPARING, reason=Reason.CHECKING_INPUTS, message=message)


def complete(draft: Draft, workload: Workload, outcome: Outcome) -> None:
    ledger, suffix = draft.ledger, outcome.run_suffix or ""
    assert ledger.check
    earlier, ledger.check, name = ledger.check.earlier, None, run_name(draft, suffix)
    if earlier is None:
        draft.run.name, draft.run.uri, ledger.publish_failures = name, join_uri(draft.spec.output.uri, name), 0
        return
    is_same = name == draft.run.name
    has_its_verdict = outcome.is_trained and (earlier.phase == Phase.SUCCEEDED or earlier.reason == Reason.GATE_FAILED)
    if is_same and (has_its_verdict or earlier.reason in _NOT_TRIED_AGAIN):
        ledger.conclusion = earlier
        draft.events.append(Event(False, Reason.INPUTS_UNCHANGED, "No input has changed, so nothing is trained."))
        return
    begin_run(draft, suffix=suffix)
    why = "The run has not finished, so it is tried again" if is_same else "An input has changed, so the job goes on"
    draft.interrupt(Reason.SCHEDULED, f"{why} in {draft.run.uri}.")
