"""The second stage: attempts train on the devices, and answer the evaluation's questions. The job gains its weights."""

from typing import Literal

from finetune_api.reasons import Reason
from finetune_api.spec.uris import ResultKind
from finetune_api.status.job import Phase, PhaseMessage, Workload
from finetune_api.status.reports import Outcome, Result
from finetune_operator.lifecycle.draft import Draft
from finetune_operator.lifecycle.inputs import plan_of
from finetune_operator.lifecycle.scheduling.resizing import nodes_to_ask_for


def begin(draft: Draft) -> tuple[int, int]:
    size = nodes_to_ask_for(draft)
    draft.status.plan = plan_of(draft, size)
    draft.run.attempt += 1
    return draft.run.attempt, size


def describe(draft: Draft, workload: Workload) -> PhaseMessage:
    attempt = f"Attempt {draft.run.attempt}"
    if not workload.started:
        pods = "its pod" if workload.size == 1 else f"its {workload.size} pods"
        return PhaseMessage(
            phase=Phase.STARTING, reason=Reason.STARTING, message=f"{attempt} is waiting for {pods} to run."
        )
    if draft.ledger.trained_earlier or (draft.status.progress and draft.status.progress.total_answers is not None):
        return PhaseMessage(
            phase=Phase.RUNNING, reason=Reason.EVALUATING, message=f"{attempt} is evaluating the tuned model."
        )
    nodes = draft.spec.compute.nodes
    fewer = f" on {workload.size} of {nodes} nodes" if workload.size < nodes and draft.spec.compute.is_elastic else ""
    return PhaseMessage(
        phase=Phase.RUNNING, reason=Reason.TRAINING, message=f"{attempt} is training{fewer}{workload.origin}."
    )


def complete(draft: Draft, workload: Workload, outcome: Outcome) -> None:
    draft.add_warnings(outcome.warnings)
    accept_weights(draft, outcome, "Completed")


def accept_weights(draft: Draft, outcome: Outcome, how: Literal["Completed", "Adopted"]) -> None:
    """Ends this stage, with the result of an attempt or the one that prepare found in the run folder."""
    ledger, changed = draft.ledger, ", ".join(outcome.changed_inputs)
    draft.status.result = located_result(draft, outcome)
    ledger.trained, ledger.trained_earlier = ledger.trained_earlier or how, None
    ledger.remarks["inputs"] = changed and f" Changed since then: {changed}. Change trigger to train again."


def located_result(draft: Draft, outcome: Outcome) -> Result:
    """The outcome's result with a URI in this run's folder, whatever the pod has named."""
    assert outcome.result
    kind = ResultKind.MODEL if draft.run.tuning == "full" else outcome.result.kind
    return outcome.result.located(draft.run.uri, kind)


def accept_a_last_moment_result(draft: Draft) -> None:
    """An attempt that maxRunSeconds has ended may still finish within its grace period."""
    ledger = draft.ledger
    if (
        ledger.conclusion
        and ledger.conclusion.reason == Reason.DEADLINE_EXCEEDED
        and draft.status.phase != Phase.FAILED
    ):
        for pod in draft.seen.pods_of(draft.job.workload_name(ledger.run_number, "train", draft.run.attempt)):
            if pod.outcome and pod.outcome.kind == "Succeeded" and pod.outcome.result:
                ledger.conclusion = None
                draft.add_warnings(pod.outcome.warnings)
                accept_weights(draft, pod.outcome, "Completed")
