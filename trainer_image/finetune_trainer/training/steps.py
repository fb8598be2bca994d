"""What happens between two steps. All ranks take each decision here from the same numbers, so they act together."""

import logging
import math
import statistics
import time
from concurrent.futures import Future

from finetune_api.catalog.cards import operations_per_token
from finetune_api.status.reports import Progress, Report
from finetune_api.times import format_duration, timestamp
from finetune_trainer.loop.context import Context, StopRequested
from finetune_trainer.loop.errors import diverged
from finetune_trainer.loop.trainer import ScheduledTrainer
from finetune_trainer.run.checkpoints import best_step
from finetune_trainer.run.records import Baseline, CommitMarker, MetricsLine, Tally
from finetune_trainer.training import measuring, ruin
from finetune_trainer.training.checkpoints import Checkpoints
from finetune_trainer.training.compiler_cache import keep_compiled
from finetune_trainer.training.early_stopping import StoppedEarly, has_stopped_improving
from finetune_trainer.training.progress import Pace

logger = logging.getLogger(__name__)


class StepController:
    def __init__(
        self,
        context: Context,
        trainer: ScheduledTrainer,
        checkpoints: Checkpoints,
        resumed: CommitMarker | None,
        skipped: list[int],
    ) -> None:
        self._context, self._trainer = context, trainer
        self._checkpoints = checkpoints
        self._pace = Pace()
        self._step = self._saved_step = resumed.step if resumed else 0
        self._saved_at = time.monotonic()
        self._committed: list[int] = []
        self._saving: tuple[int, Future[None]] | None = None  # the checkpoint that is on its way, with its step
        self._loss: float | None = None
        self._metrics: dict[str, float] | None = None
        self._peak_memory: int | None = None
        self._report = Report(
            resumed_from=resumed.step if resumed else None,
            skipped_checkpoints=skipped[:8],
            transforms=trainer.transforms,
        )
        self.tally = resumed.tally if resumed else Tally()
        self.eval_losses = self.tally.eval_losses

    @property
    def step(self) -> int:
        return self._step

    @property
    def best(self) -> int | None:
        return best_step(self._committed, self.eval_losses)

    def begin(self) -> None:
        context, step = self._context, self._step
        lines, self._report.lost_steps = context.group.from_leader(lambda: context.journal.rewind(step))
        self._committed = context.group.from_leader(self._checkpoints.store.committed_steps)
        self.eval_losses |= {line.step: line.eval_loss for line in lines if line.eval_loss is not None}
        self.tally.eval_errors |= {
            each.step: each.eval_loss_error for each in lines if each.eval_loss_error is not None
        }
        self._loss, self._metrics = (lines[-1].loss, lines[-1].metrics) if lines else (None, None)
        self._publish()
        self._trainer.before_the_steps(step)
        if step == 0:
            self._measure_baseline()
        elif lines and lines[-1].step == step:
            self._mark_reported()
        else:  # the last attempt may have ended between saving this step and reporting it
            self._report_if_due()
        self._stop_if_no_better()
        context.stop_if_asked()
        self._saved_at = time.monotonic()
        self._pace.begin_step()

    def after_step(self, step: int, loss: float, grad_norm: float | None, learning_rate: float) -> None:
        context, settings = self._context, self._context.spec.checkpoints
        overdue = time.monotonic() - self._saved_at >= settings.every_minutes * 60
        losses, stop_votes, save_votes, peaks, uploaded = context.group.gather_numbers(
            loss, context.channel.should_stop(), overdue, context.device.peak_memory_bytes(), self._is_uploaded()
        )
        saved_before = self._saved_step
        if all(uploaded):
            self.finish_saving()
        self._count(step, sum(losses) / len(losses), grad_norm, learning_rate)
        if self._peak_memory is None:  # this attempt's first step
            keep_compiled(context)
        self._peak_memory = int(max(peaks))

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
            self._publish()
        if self._saved_step != saved_before:
            self._prune()
        self._stop_if_no_better()
        self._pace.begin_step()

    def finish_saving(self) -> None:
        if self._saving:
            (step, saving), self._saving = self._saving, None
            saving.result()
            self._saved_step, self._committed = step, sorted({*self._committed, step}, reverse=True)
            if self._context.group.leads:
                logger.info(f"Saved checkpoint step-{step}")
            self._publish()

    def load_best(self) -> int | None:
        """Returns the step of the weights that the model now has, or None if it keeps the last ones."""
        while (step := self.best) not in (None, self._step):
            assert step is not None
            if marker := self._checkpoints.checked(step):
                self._checkpoints.load_weights(self._trainer, marker)
                break
            self._committed.remove(step)
        self._publish()
        return step

    def _stop_if_no_better(self) -> None:
        settings, is_last = self._context.spec.training.early_stopping, self._step == self._context.total_steps
        if settings and not is_last and has_stopped_improving(self.eval_losses, settings):
            self._save()
            self.finish_saving()
            raise StoppedEarly

    def _measure_baseline(self) -> None:
        context = self._context
        if context.record.facts.eval_rows:
            self._evaluate()
            self._write_line()
        baseline = Baseline(eval_loss=self.eval_losses.get(0), answers=measuring.answers(context, self._trainer))
        context.group.from_leader(lambda: context.journal.write_baseline(baseline))
        self._publish()

    def _evaluate(self) -> None:
        context = self._context
        if (loss := measuring.eval_loss(context, self._trainer)) is None:
            logger.warning(f"At step {self._step}, no reward scored any of the eval rows' completions.")
            return
        self.eval_losses[self._step] = loss
        if context.spec.method_traits.generates:
            rewards = [each for of_a_rank in context.group.gather(self._trainer.eval_rewards) for each in of_a_rank]
            if len(rewards) > 1:
                self.tally.eval_errors[self._step] = statistics.stdev(rewards) / math.sqrt(len(rewards))

    def _count(self, step: int, loss: float, grad_norm: float | None, learning_rate: float) -> None:
        context, tally = self._context, self.tally
        if not math.isfinite(loss):
            raise diverged(f"The loss is {loss}", step)
        if grad_norm is not None and not math.isfinite(grad_norm):
            if context.device.precision != "fp16":  # where the loss scaler skips such a step, and goes on
                raise diverged(f"The gradient's norm is {grad_norm}", step)
            grad_norm = None
        self._step = step
        tally.idle_steps += learning_rate == 0 or grad_norm == 0 or self._trainer.accelerator.optimizer_step_was_skipped
        tally.loss_sum += loss
        tally.unreported_loss_sum += loss
        tally.unreported_steps += 1
        metrics = self._trainer.take_metrics()
        if not context.spec.method_traits.generates:
            ruin.count_loss(tally, step, context.total_steps, loss)
        elif "reward" in metrics:  # the loss of a method that samples says nothing of a model
            ruin.count_loss(tally, step, context.total_steps, -metrics["reward"], metrics.get("rewardStd", 0))
        for name, value in metrics.items():
            total, steps = tally.unreported_metrics.get(name, (0, 0))
            tally.unreported_metrics[name] = total + value, steps + 1
        tally.grad_norm, tally.learning_rate = grad_norm, learning_rate
        self._pace.end_step(self._trainer.tokens_of(step))
        context.channel.beat()
        if context.group.leads:
            context.journal.note_step(step)

    def _evaluation_is_due(self) -> bool:
        context = self._context
        every = context.spec.steps_between_evaluations(context.total_steps, context.schedule.steps_per_epoch)
        due = self._step == context.total_steps or bool(every and self._step % every == 0)
        return due and context.record.facts.eval_rows > 0

    def _report_if_due(self) -> None:
        context, step = self._context, self._step
        if self._evaluation_is_due():
            self._publish()
            self._evaluate()
        elif step % context.spec.reporting.every_steps and step != context.total_steps:
            return
        self._write_line()

    def _write_line(self) -> None:
        progress = self._progress()
        self._loss, self._metrics = progress.loss, progress.metrics
        self._mark_reported()
        if self._context.group.leads:
            of_this_step = {"evalLoss": self.eval_losses.get(self._step), "evalStep": None}
            of_this_step["evalLossError"] = self.tally.eval_errors.get(self._step)
            line = MetricsLine.model_validate(progress.to_json() | of_this_step)
            self._context.journal.append(line)
            logger.info(_describe(line))

    def _mark_reported(self) -> None:
        self.tally.unreported_loss_sum = self.tally.unreported_steps = 0
        self.tally.unreported_metrics = {}

    def _save(self) -> None:
        if self._step in (self._saved_step, self._saving and self._saving[0]):
            return
        self.finish_saving()  # one at a time, or they would pile up on the scratch disk
        self._saving = self._step, self._checkpoints.save(self._trainer, self._step, self.tally)
        self._saved_at = time.monotonic()
        if self._context.folder.is_shared:
            self.finish_saving()

    def _is_uploaded(self) -> bool:
        """Raises an upload's error, which the other ranks' threads would wait for in vain."""
        if self._saving and self._saving[1].done():
            self._saving[1].result()
            return True
        return False

    def _prune(self) -> None:
        keep, best = self._context.spec.checkpoints.keep, self.best
        self._committed = [step for index, step in enumerate(self._committed) if index < keep or step == best]
        if self._context.group.leads:
            self._checkpoints.store.prune(newest=self._saved_step, keep=keep, best=best)

    def _progress(self) -> Progress:
        context, tally, step = self._context, self.tally, self._step
        eval_step = max(self.eval_losses, default=None)
        return Progress(
            step=step,
            total_steps=context.total_steps,
            percent=100 * step // context.total_steps,
            epoch=round(step / context.schedule.steps_per_epoch, 4),
            loss=tally.unreported_loss_sum / tally.unreported_steps if tally.unreported_steps else self._loss,
            eval_loss=None if eval_step is None else self.eval_losses[eval_step],
            eval_step=eval_step,
            learning_rate=tally.learning_rate,
            grad_norm=tally.grad_norm,
            tokens_per_second=self._pace.tokens_per_second(),
            share_of_peak=self._share_of_peak(),
            peak_memory_bytes=self._peak_memory,
            remaining_seconds=self._pace.seconds_for(context.total_steps - step),
            metrics={name: total / steps for name, (total, steps) in tally.unreported_metrics.items()} or self._metrics,
            update_time=timestamp(time.time()),
        )

    def _share_of_peak(self) -> float | None:
        context, facts, rate = self._context, self._context.record.facts, self._pace.tokens_per_second()
        if not (rate and (peak := context.device.peak_operations(facts))) or context.spec.method_traits.generates:
            return None
        needed = operations_per_token(facts, adapted=context.spec.lora is not None)
        share = round(rate * needed / (peak * context.group.size), 4)
        return share if share <= 1 else None  # a CPU's peak is from a probe, which a busy machine slows

    def _publish(self) -> None:
        if self._context.group.leads_pod:
            report, best = self._report, self.best
            report.progress = self._progress()
            report.latest_checkpoint = self._saved_step or None
            report.best_checkpoint, report.best_eval_loss = best, None if best is None else self.eval_losses[best]
            self._context.channel.write_report(report)


def _describe(line: MetricsLine) -> str:
    parts = [
        f"step {line.step}/{line.total_steps}",
        line.loss is not None and f"loss {line.loss:.4f}",
        line.eval_loss is not None and f"eval loss {line.eval_loss:.4f}",
        *(f"{name} {value:.4f}" for name, value in (line.metrics or {}).items() if name in ("reward", "margin")),
        line.tokens_per_second and f"{line.tokens_per_second:,.0f} tokens/s",
        line.share_of_peak and f"{line.share_of_peak:.0%} of the peak",
        line.remaining_seconds and f"{format_duration(line.remaining_seconds)} left",
    ]
    return "  ".join(part for part in parts if isinstance(part, str))
