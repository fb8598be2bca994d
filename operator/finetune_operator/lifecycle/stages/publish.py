"""The third stage: a pod with no device scores the answers, checks the gate, and merges and publishes the weights."""

from finetune_api.identity import publishing_hash
from finetune_api.reasons import Reason
from finetune_api.status.job import Phase, PhaseMessage, Workload
from finetune_api.status.reports import Outcome
from finetune_api.status.warnings import OF_PUBLISHING
from finetune_operator.lifecycle.draft import Draft
from finetune_operator.lifecycle.stages import train


def is_due(draft: Draft) -> bool:
    """Whether the spec asks for any of this stage's work that is not done yet."""
    facts = draft.status.facts
    has_work = draft.spec.publishes or bool(facts and facts.needs_merging)
    return has_work and draft.ledger.published != publishing_hash(draft.spec)


def begin(draft: Draft) -> tuple[int, int]:
    draft.ledger.publishes += 1
    return draft.ledger.publishes, 1


def describe(draft: Draft, workload: Workload | None = None) -> PhaseMessage:
    message = "Training is done. Publishing the result."
    if draft.status.result and draft.status.result.failed_gate:
        message = "Training is done, but the gate failed. Sending the metrics to the trackers."
    elif draft.spec.evaluates:
        message = "Scoring the answers. If the gate holds, the result is published."
    return PhaseMessage(phase=Phase.PUBLISHING, reason=Reason.PUBLISHING, message=message)


def complete(draft: Draft, workload: Workload, outcome: Outcome) -> None:
    draft.drop_warnings(*OF_PUBLISHING)
    draft.add_warnings(outcome.warnings)
    earlier, result = draft.status.result, train.located_result(draft, outcome)
    if earlier and result.scores:  # which have taken the samples' room in the termination message
        result.samples = earlier.samples
    draft.status.result, draft.ledger.published = result, workload.publishing
    missed = " and ".join(outcome.unreached_trackers)
    draft.ledger.remarks["trackers"] = missed and f" {missed} could not be reached; metrics.jsonl has every metric."
