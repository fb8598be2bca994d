"""What happens between two steps. All ranks take each decision here from the same numbers, so they act together."""

import logging
import math
import time

from finetune_api.spec.tuning import EarlyStopping
from finetune_api.status.facts import operations_per_token
from finetune_api.status.reports import Report
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.errors import StopRequested, diverged
from finetune_trainer.loop.trainer import ScheduledTrainer
from finetune_trainer.run.checkpoints import best_step
from finetune_trainer.run.records import Baseline, CommitMarker, Tally
from finetune_trainer.training import ruin
from finetune_trainer.training.checkpoints import Checkpoints
from finetune_trainer.training.progress import ProgressTracker

logger = logging.getLogger(__name__)


class StoppedEarly(Exception):  # noqa: N818
    """Raised on every rank after the same evaluation, for training.earlyStopping."""


class StepController:
    """Decides when to save, evaluate, report and stop, and in which order."""

    def __init__(
        self,
        context: Context,
        trainer: ScheduledTrainer,
        checkpoints: Checkpoints,
        resumed: CommitMarker | None,
        skipped: list[int],
    ) -> None:
        self._context, self._trainer, self._checkpoints = context, trainer, checkpoints
        self.step, self.tally = (resumed.step, resumed.tally) if resumed else (0, Tally())
        self._saved_at = time.monotonic()
        self._progress = ProgressTracker(
            self.tally, context.total_steps, context.schedule.steps_per_epoch, _peak_tokens_per_second(context)
        )
        self._report = Report(
            resumed_from=self.step or None, skipped_checkpoints=skipped[:8], transforms=trainer.transforms
        )

    @property
    def best(self) -> int | None:
        return best_step(self._checkpoints.committed, self.tally.eval_losses)

    def begin(self) -> None:
        context, step, tally = self._context, self.step, self.tally
        lines, self._report.lost_steps = context.group.from_leader(lambda: context.progress_log.rewind(step))
        self._checkpoints.committed = context.group.from_leader(self._checkpoints.store.committed_steps)
        tally.eval_losses |= {line.step: line.eval_loss for line in lines if line.eval_loss is not None}
        tally.eval_errors |= {line.step: line.eval_loss_error for line in lines if line.eval_loss_error is not None}
        self._progress.last_line = lines[-1] if lines else None
        self._send_report()
        self._trainer.before_the_steps(step)
        if step == 0:
            self._measure_baseline()
        elif lines and lines[-1].step == step:
            self._progress.mark_reported()
        else:  # the last attempt may have ended between saving this step and reporting it
            self._report_if_due()
        self._stop_if_no_better()
        context.stop_if_asked()
        self._saved_at = time.monotonic()
        self._progress.begin_step()

    def after_step(self, step: int, loss: float, grad_norm: float | None, learning_rate: float) -> None:
        context, checkpoints, settings = self._context, self._checkpoints, self._context.spec.checkpoints
        overdue = time.monotonic() - self._saved_at >= settings.every_minutes * 60
        losses, stop_votes, save_votes, peaks, uploaded = context.group.gather_numbers(
            loss, context.channel.should_stop(), overdue, context.device.peak_memory_bytes(), checkpoints.is_uploaded()
        )
        saved_before = checkpoints.saved_step
        if all(uploaded):
            self.finish_saving()
        self._record_step(step, sum(losses) / len(losses), grad_norm, learning_rate)
        if context.plan.compile and self._progress.peak_memory is None:  # this attempt's first step
            self._trainer.kernels.save_compiled()
        self._progress.peak_memory = int(max(peaks))

        # Saving comes first: an evaluation may outlast an eviction's notice, and can be made up for on a resume.
        by_step = step == context.total_steps or (settings.every_steps and step % settings.every_steps == 0)
        if by_step or any(save_votes) or (context.spec.delivers_the_best and self._evaluation_is_due()):
            self._save()
        try:
            if any(stop_votes):
                raise StopRequested
            self._report_if_due()
            if step == context.total_steps:
                self.finish_saving()
        except StopRequested:
            self._save()
            self.finish_saving()
            if not self._evaluation_is_due():
                self._report_if_due()
            raise
        finally:
            self._send_report()
        if checkpoints.saved_step != saved_before:
            checkpoints.prune(self.best)
        self._stop_if_no_better()
        self._progress.begin_step()

    def finish_saving(self) -> None:
        if self._checkpoints.finish_saving():
            self._send_report()

    def load_best(self) -> int | None:
        """Returns the step of the weights that the model now has, or None if it keeps the last ones."""
        while (step := self.best) not in (None, self.step):
            assert step is not None
            if marker := self._checkpoints.verified(step):
                self._checkpoints.load_weights(self._trainer, marker)
                break
            self._checkpoints.committed.remove(step)
        self._send_report()
        return step

    def _stop_if_no_better(self) -> None:
        settings, is_last = self._context.spec.training.early_stopping, self.step == self._context.total_steps
        if settings and not is_last and _has_stopped_improving(self.tally.eval_losses, settings):
            self._save()
            self.finish_saving()
            raise StoppedEarly

    def _measure_baseline(self) -> None:
        context = self._context
        if context.record.facts.eval_rows:
            self._evaluate()
            self._write_line()
        baseline = Baseline(eval_loss=self.tally.eval_losses.get(0), answers=self._trainer.sample_answers())
        context.group.from_leader(lambda: context.progress_log.write_baseline(baseline))
        self._send_report()

    def _evaluate(self) -> None:
        if (loss := self._trainer.eval_loss()) is None:
            logger.warning(f"At step {self.step}, no reward scored any of the eval rows' completions.")
            return
        self.tally.eval_losses[self.step] = loss
        if (error := self._trainer.eval_loss_error()) is not None:
            self.tally.eval_errors[self.step] = error

    def _record_step(self, step: int, loss: float, grad_norm: float | None, learning_rate: float) -> None:
        context, tally = self._context, self.tally
        if not math.isfinite(loss):
            raise diverged(f"The loss is {loss}", step)
        if grad_norm is not None and not math.isfinite(grad_norm):
            if context.device.precision != "fp16":  # where the loss scaler skips such a step, and goes on
                raise diverged(f"The gradient's norm is {grad_norm}", step)
            grad_norm = None
        self.step = step
        tally.idle_steps += learning_rate == 0 or grad_norm == 0 or self._trainer.accelerator.optimizer_step_was_skipped
        metrics = self._trainer.take_metrics()
        if not context.spec.method_traits.is_rewarded:
            ruin.count_loss(tally, step, context.total_steps, loss)
        elif "reward" in metrics:
            ruin.count_loss(tally, step, context.total_steps, -metrics["reward"], metrics.get("rewardStd", 0))
        tally.grad_norm, tally.learning_rate = grad_norm, learning_rate
        self._progress.add_step(loss, metrics, self._trainer.tokens_of(step))
        context.channel.beat()
        if context.group.leads:
            context.progress_log.note_step(step)

    def _evaluation_is_due(self) -> bool:
        context = self._context
        every = context.spec.steps_between_evaluations(context.total_steps, context.schedule.steps_per_epoch)
        due = self.step == context.total_steps or bool(every and self.step % every == 0)
        return due and context.record.facts.eval_rows > 0

    def _report_if_due(self) -> None:
        context, step = self._context, self.step
        if self._evaluation_is_due():
            self._send_report()
            self._evaluate()
        elif step % context.spec.reporting.every_steps and step != context.total_steps:
            return
        self._write_line()

    def _write_line(self) -> None:
        self._progress.write_line(self.step, self._context.progress_log if self._context.group.leads else None)

    def _save(self) -> None:
        if self._checkpoints.has(self.step):
            return
        self.finish_saving()  # one at a time, or they would pile up on the scratch disk
        self._checkpoints.save(self._trainer, self.step, self.tally)
        if not self._checkpoints.uploads_in_background:
            self.finish_saving()
        self._saved_at = time.monotonic()

    def _send_report(self) -> None:
        if self._context.group.leads_pod:
            report, best = self._report, self.best
            report.progress = self._progress.at(self.step)
            report.latest_checkpoint = self._checkpoints.saved_step or None
            report.best_checkpoint, report.best_eval_loss = best, None if best is None else self.tally.eval_losses[best]
            self._context.channel.write_report(report)


def _peak_tokens_per_second(context: Context) -> float | None:
    facts, spec = context.record.facts, context.spec
    if spec.method_traits.generates or not (peak := context.device.peak_operations(facts)):
        return None
    operations = operations_per_token(facts, adapted=spec.lora is not None, shared=context.plan.shared_tokens or 0)
    return peak * context.group.size / operations


def _has_stopped_improving(eval_losses: dict[int, float], settings: EarlyStopping) -> bool:
    """It follows from the eval losses alone, so a resumed run stops at the same step."""
    best, since_the_best = math.inf, 0
    for _, loss in sorted(eval_losses.items()):
        best, since_the_best = (loss, 0) if loss < best - settings.min_delta else (best, since_the_best + 1)
    return since_the_best >= settings.patience
