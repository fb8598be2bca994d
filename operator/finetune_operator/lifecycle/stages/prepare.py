"""The first stage: a pod with no device checks the inputs and tokenizes the rows. The job gains its facts."""

from contextlib import suppress

from pydantic import ValidationError

from finetune_api import VERSION
from finetune_api.identity import changed_defaults, digest, evaluation_hash, folder_suffixes
from finetune_api.reasons import JobError, Reason
from finetune_api.status.job import Phase, PhaseMessage, Workload
from finetune_api.status.reports import Outcome
from finetune_operator.lifecycle.draft import Draft, JobStage
from finetune_operator.lifecycle.inputs import overrides_of
from finetune_operator.lifecycle.stages import train
from finetune_operator.planning.retries import lower_row_limit


def begin(draft: Draft) -> tuple[int, int]:
    ledger = draft.ledger
    overrides_of(draft)  # raises now for DeepSpeed settings that are missing or wrong
    ledger.evaluation, ledger.prepared_for = evaluation_hash(draft.spec), _trainer_hash(draft)
    ledger.prepares += 1
    return ledger.prepares, 1


def describe(draft: Draft, workload: Workload) -> PhaseMessage:
    work, devices = "Checking access, and tokenizing the rows.", "No device is claimed yet."
    if draft.ledger.trained_earlier:
        work = "Checking what the finished run has yet to answer."
    if (asked := draft.status.teacher) and asked.answers < asked.total_answers:
        work = "Waiting for the teacher's answers."
    if workload.takes_devices:
        devices = "It asks for the devices too, so that a new claim gets its disk in their zone."
    return PhaseMessage(phase=Phase.PREPARING, reason=Reason.PREPARING, message=f"{work} {devices}")


def complete(draft: Draft, workload: Workload, outcome: Outcome) -> None:
    draft.status.facts = outcome.facts or draft.status.facts
    draft.status.teacher = outcome.teaching or draft.status.teacher
    if outcome.folder_suffix:
        _take_own_folder(draft, outcome.folder_suffix)
        return
    draft.replace_warnings(outcome.warnings)  # prepare has looked at everything afresh
    if outcome.kind == "Prepared":
        draft.ledger.trained_earlier = (draft.ledger.trained_earlier or "Adopted") if outcome.is_trained else None
    else:
        train.accept_weights(draft, outcome, "Adopted")


def _take_own_folder(draft: Draft, suffix: str) -> None:
    """The folder holds a run with the same hash and other settings, so prepare starts again in another."""
    run, suffixes = draft.run, folder_suffixes(changed_defaults(draft.spec)).values()
    if draft.spec.run_name or suffix not in suffixes or suffix[1:] in run.name.split("-")[-len(suffixes) :]:
        raise JobError(
            Reason.OUTPUT_CONFLICT, f"{run.uri} holds another run. Change trigger, or move that folder away."
        )
    message = f"{run.uri} is that of a run with other settings, so this one takes {run.uri}{suffix}."
    run.name, run.uri = run.name + suffix, run.uri + suffix
    draft.interrupt(Reason.SPEC_CHANGED, message)


def repeat(draft: Draft) -> None:
    """Sends the job back to prepare, which finds out what the run folder holds, and makes the rest again."""
    draft.status.facts = draft.status.plan = draft.ledger.trained = draft.ledger.published = None


def has_a_new_evaluation(draft: Draft) -> bool:
    return draft.ledger.evaluation != evaluation_hash(draft.spec)


def evaluate_again(draft: Draft, reason: str, message: str) -> None:
    """Prepare finds out which answers the finished run lacks. Only if it lacks any does an attempt follow."""
    status, ledger = draft.status, draft.ledger
    ledger.trained_earlier = ledger.trained or ledger.trained_earlier
    repeat(draft)
    if status.result:
        status.result.scores = status.result.gate = None
    draft.interrupt(reason, message)


def repeat_for_a_new_trainer(draft: Draft) -> None:
    """After an upgrade prepare opens the run first, so an image of another release is found with no device claimed."""
    if draft.ledger.workload or draft.spec.suspend or draft.ledger.prepared_for == _trainer_hash(draft):
        return
    if draft.stage is JobStage.TRAIN:
        repeat(draft)
    elif draft.stage is JobStage.PUBLISH and draft.spec.evaluation:
        evaluate_again(
            draft, Reason.SPEC_CHANGED, "The trainer image has changed, so prepare checks the answers first."
        )


def _trainer_hash(draft: Draft) -> str:
    return digest([VERSION, draft.spec.image])


def repeat_for_long_rows(draft: Draft) -> None:
    """Has a few rows dropped that are too long. It goes by all of compute.nodes, so minNodes changes no row."""
    status, ledger = draft.status, draft.ledger
    if draft.stage is not JobStage.TRAIN or ledger.workload or status.checkpoints:
        return
    assert status.facts
    with suppress(JobError, ValidationError):  # the next start names it
        if lower_row_limit(ledger, draft.spec, status.facts, overrides_of(draft)):
            repeat(draft)
            message = (
                f"The devices hold rows of up to {ledger.row_limit:,} tokens, so prepare drops the few that are longer."
            )
            draft.interrupt(Reason.REPLANNED, message)
