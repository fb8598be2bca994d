"""The last stage: the job succeeds or fails. A suspension stops it too, but keeps its stage."""

from finetune_api.reasons import Reason
from finetune_api.status.job import Phase
from finetune_operator.lifecycle.draft import Draft, JobStage
from finetune_operator.lifecycle.scheduling.resizing import reset_size
from finetune_operator.lifecycle.stages import prepare, publish


def conclude_if_done(draft: Draft) -> None:
    ledger, result = draft.ledger, draft.status.result
    if draft.stage is not JobStage.PUBLISH or ledger.workload or not result:
        return
    assert ledger.trained
    if prepare.has_a_new_evaluation(draft):
        prepare.evaluate_again(draft, Reason.SPEC_CHANGED, "evaluation was edited during training, and is applied now.")
    elif publish.is_due(draft):
        return
    elif gate := result.failed_gate:
        draft.conclude(Phase.FAILED, Reason.GATE_FAILED, gate.message)
    else:
        was_adopted = ledger.trained == "Adopted"
        how = "This run was already finished, so nothing was trained" if was_adopted else "Training is done"
        how += ". The gate holds" if result.gate else ""
        how += f". {result.gate.note.rstrip('.')}" if result.gate and result.gate.note else ""
        remarks = "".join(remark for _, remark in sorted(ledger.remarks.items()))
        draft.conclude(Phase.SUCCEEDED, ledger.trained, f"{how}. The result is in {result.uri}.{remarks}")


def apply_suspension_and_deadline(draft: Draft) -> None:
    spec, ledger = draft.spec, draft.ledger
    if draft.stage is JobStage.FINISHED:
        return
    held = ledger.run_seconds + (draft.now - ledger.held_since if ledger.held_since else 0)
    if spec.suspend:
        ledger.workload = ledger.interruption = ledger.retry_at = ledger.waiting_since = None
        reset_size(draft)
    elif spec.max_run_seconds and held >= spec.max_run_seconds and draft.stage in (JobStage.PREPARE, JobStage.TRAIN):
        draft.conclude(
            Phase.FAILED,
            Reason.DEADLINE_EXCEEDED,
            f"The job has held devices for maxRunSeconds, {spec.max_run_seconds}. Raise it to go on from the last "
            "checkpoint.",
        )
    elif draft.status.phase == Phase.SUSPENDED and draft.stage is JobStage.TRAIN and not draft.status.checkpoints:
        prepare.repeat(draft)  # no step is kept, so prepare takes the inputs as they are now
