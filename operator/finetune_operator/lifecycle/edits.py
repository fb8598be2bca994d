"""Edits of the spec. One of what is trained starts a new run, one of how it runs resumes this run, and one of when
it runs restarts nothing. finetune_api.identity says which field is which."""

from finetune_api import identity
from finetune_api.reasons import Reason
from finetune_api.status.job import InputCheck, Phase
from finetune_operator.lifecycle.draft import Draft, JobStage
from finetune_operator.lifecycle.runs import begin_run
from finetune_operator.lifecycle.scheduling.obstacles import obstacle_of
from finetune_operator.lifecycle.scheduling.resizing import reset_size
from finetune_operator.lifecycle.stages import prepare, publish


def apply_edits(draft: Draft) -> None:
    what = identity.what_hash(draft.job.namespace, draft.spec)
    how = identity.how_hash(draft.job.own_spec or draft.spec)  # new jobDefaults restart nothing
    ledger = draft.ledger
    # An empty `lora:` comes and goes with no new generation.
    edited = draft.job.generation != draft.status.observed_generation or ledger.spec_unreadable
    ledger.spec_unreadable = False
    if edited:  # the same tag may have been built anew
        ledger.refused_image = None
        _put_off_the_check(draft)
    is_over = bool(ledger.check and ledger.check.earlier)  # only its inputs are looked at
    are_set = identity.written_defaults(draft.spec)
    if what != ledger.what or are_set != are_set | ledger.changed_defaults:
        _begin_run(draft, what)
    elif ledger.conclusion:
        has_more_to_do = publish.is_due(draft) or prepare.has_a_new_evaluation(draft) or _has_new_samples(draft, how)
        if edited and (ledger.conclusion.phase == Phase.FAILED or has_more_to_do):
            ledger.conclusion = draft.status.completion_time = None
            ledger.publish_failures = ledger.disruptions_without_progress = ledger.alias_moves = 0
            draft.run.failures = draft.run.failures if draft.stage is JobStage.PUBLISH else 0
            _start_over(draft, how, "The spec was edited, so the job is tried again.")
    elif not is_over and (how != ledger.how or _works_on_old_publishing(draft) or _works_on_an_old_evaluation(draft)):
        _start_over(draft, how, "The spec was edited. The run saves a checkpoint, and goes on as the edit says.")
    elif (workload := ledger.workload) and not workload.started:
        is_outdated = workload.image != draft.settings.image_for(draft.spec, workload.role)
        obstacle = obstacle_of(workload, draft.seen, draft.now) if is_outdated else None
        if obstacle and obstacle.reason == Reason.IMAGE_PULL_FAILED:
            draft.interrupt(Reason.SPEC_CHANGED, "The chart now names another image, which is tried instead.")
    draft.ledger.changed_defaults = are_set


def _works_on_old_publishing(draft: Draft) -> bool:
    workload = draft.ledger.workload
    return workload is not None and workload.publishing not in (None, identity.publishing_hash(draft.spec))


def _works_on_an_old_evaluation(draft: Draft) -> bool:
    """Whether an edit of the evaluation applies now. Once an attempt may be training, it waits for its end."""
    ledger = draft.ledger
    is_checking = ledger.workload is not None and ledger.workload.role == JobStage.PREPARE
    is_training = draft.run.attempt > 0 and not ledger.has_trained_weights
    has_been_checked = is_checking or draft.status.facts is not None
    return prepare.has_a_new_evaluation(draft) and has_been_checked and (is_checking or not is_training)


def _has_new_samples(draft: Draft, how: str) -> bool:
    """The status may have only the beginning of a prompt, and then prepare is asked."""
    answered = {each.prompt for each in draft.status.result.samples} if draft.status.result else set()
    return how != draft.ledger.how and any(each.prompt not in answered for each in draft.spec.output.samples)


def _begin_run(draft: Draft, what: str) -> None:
    old = draft.status
    begin_run(draft, check=InputCheck(takes_newest=True) if draft.spec.schedule else None)
    if old.run:
        is_new = old.ledger is None or what != old.ledger.what
        where = "" if draft.spec.schedule else f" in {draft.run.uri}"
        then = f"a new run begins{where}" if is_new else "prepare looks whether the run is still the same"
        draft.interrupt(Reason.SPEC_CHANGED, f"What is trained was edited, so {then}.")


def _put_off_the_check(draft: Draft) -> None:
    """The edit then meets the run as it had ended, and the check follows it."""
    ledger = draft.ledger
    if ledger.check and ledger.check.earlier:
        assert ledger.check.due_at
        ledger.conclusion, ledger.scheduled_until = ledger.check.earlier, ledger.check.due_at - 1
        ledger.check = ledger.workload = ledger.interruption = ledger.retry_at = ledger.waiting_since = None


def _start_over(draft: Draft, how: str, message: str) -> None:
    ledger = draft.ledger
    must_look_again = draft.spec.evaluation or prepare.has_a_new_evaluation(draft) or _has_new_samples(draft, how)
    ledger.how = how
    reset_size(draft)
    ledger.pod_ooms = ledger.prepare_ooms = 0
    ledger.retry_at = ledger.waiting_since = ledger.hardware = ledger.leaner_than = ledger.row_limit = None
    if ledger.trained_earlier or (draft.stage is JobStage.PUBLISH and must_look_again):
        prepare.evaluate_again(draft, Reason.SPEC_CHANGED, "The spec was edited, so the result is evaluated again.")
        return
    if draft.stage is JobStage.PUBLISH:
        ledger.published, message = None, "The spec was edited, so the result is published again."
    else:
        prepare.repeat(draft)
        ledger.results = ledger.results if draft.run.attempt else {}
    draft.interrupt(Reason.SPEC_CHANGED, message)
