"""One rank's attempt, from loading the model to the result."""

import logging
from typing import Any

from finetune_api.reasons import JobError, Reason
from finetune_api.status.reports import Outcome, Result, Sample
from finetune_api.validation.optimizers import optimizer_warnings
from finetune_trainer.inputs.changes import changed_inputs, changed_model, changes_are_ignored, describe_changes
from finetune_trainer.loop.context import Context, run_with_context
from finetune_trainer.loop.trainer import ScheduledTrainer
from finetune_trainer.run.gate_state import is_exempt, mark_judged
from finetune_trainer.run.prepared_files import check_prepared
from finetune_trainer.run.progress import read_baseline
from finetune_trainer.run.records import Tally
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.runtime.redaction import blanked
from finetune_trainer.scoring.gate import gate_before_scoring
from finetune_trainer.training.building import build_trainer, load_early
from finetune_trainer.training.checkpoints import Checkpoints
from finetune_trainer.training.delivery import deliver
from finetune_trainer.training.ruin import find_ruin
from finetune_trainer.training.steps import StepController, StoppedEarly

logger = logging.getLogger(__name__)


def run_attempt(channel: AgentChannel) -> Outcome:
    loaded: list[Any] = [None]
    return run_with_context(
        channel,
        lambda context: _train(context, loaded.pop()),
        while_waiting=lambda context: loaded.append(load_early(context)),
    )


def _train(context: Context, model: Any) -> Outcome:
    checkpoints = Checkpoints(context)
    resumed, skipped = checkpoints.newest_whole()
    context.group.from_leader(lambda: _check_inputs(context, has_checkpoint=resumed is not None))
    if resumed:
        logger.info(f"Resuming from checkpoint step-{resumed.step}")
    for each in optimizer_warnings(context.spec, context.plan) if context.group.leads_pod else []:
        context.channel.warn(each)
    trainer = build_trainer(context, model)
    steps = StepController(context, trainer, checkpoints, resumed, skipped)
    try:
        trainer.run(steps, checkpoints.resume(trainer, resumed))
    except StoppedEarly:
        logger.info(f"The eval loss has stopped falling, so training ends at step {steps.step}")
    except JobError as error:
        if error.reason == Reason.DIVERGED:  # on every rank at once, so the last good checkpoint can still arrive
            steps.finish_saving()
        raise
    result = _result(context, trainer, steps)
    _set_ruin_and_gate(context, result, steps.tally)
    return Outcome(kind="Succeeded", result=deliver(context, trainer, result))


def _set_ruin_and_gate(context: Context, result: Result, tally: Tally) -> None:
    """Before the result is delivered, so that no result.json is ever without them."""
    context.group.from_leader(lambda: mark_judged(context.folder, is_exempt=False))
    if finding := find_ruin(context.spec, context.record.facts, result, tally):
        if context.group.leads_pod:
            context.channel.warn(finding.warning)
        result.ruin = finding.ruin
    if context.group.from_leader(lambda: is_exempt(context.folder)):
        result.ruin = None
    result.gate = gate_before_scoring(context.spec, result.ruin)


def _check_inputs(context: Context, *, has_checkpoint: bool) -> None:
    """The job may have waited for days since it was prepared."""
    record, spec = context.record, context.spec
    check_prepared(context.folder, record, read_whole=True)
    # With no plan, a store that is out of reach is soon given up.
    if not (changed := changed_inputs(context.job.model_copy(update={"plan": None}), record)):
        return
    error = changed_model(changed, record)
    if has_checkpoint and error:
        raise error
    # A web server that makes its file anew for each request would send the job back to prepare for ever.
    may_change_on_every_read = record.took_new_inputs and any(uri.scheme == "https" for uri in spec.uris().values())
    if not has_checkpoint and (error or not may_change_on_every_read):
        raise JobError(Reason.INPUTS_CHANGED, f"{describe_changes(changed)}, so it must be prepared again.")
    context.channel.warn(changes_are_ignored(changed))


def _result(context: Context, trainer: ScheduledTrainer, steps: StepController) -> Result:
    best = steps.load_best() if context.spec.delivers_the_best else None
    baseline = context.group.from_leader(lambda: read_baseline(context.folder))
    before, after = baseline.answers, trainer.sample_answers()
    return Result(
        steps=steps.step,
        train_loss=steps.tally.loss_sum / steps.step,
        eval_loss=steps.tally.eval_losses.get(best or steps.step),
        base_eval_loss=baseline.eval_loss,
        best_step=best,
        samples=[
            Sample(prompt=prompt, before=before.get(prompt, before.get(blanked(prompt))), after=text)
            for prompt, text in after.items()
        ],
    )
