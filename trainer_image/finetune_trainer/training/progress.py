"""A run's progress, as the status, metrics.jsonl and the log show it."""

import logging
import time
from collections import deque
from dataclasses import dataclass

from finetune_api.status.reports import Progress
from finetune_api.times import format_duration, timestamp
from finetune_trainer.run.progress import ProgressLog
from finetune_trainer.run.records import MetricsLine, Tally

logger = logging.getLogger(__name__)

_RECENT_STEPS = 20


@dataclass
class ProgressTracker:
    """Turns the tally into a Progress, whose loss and metrics are means over the steps since the last line."""

    tally: Tally
    total_steps: int
    steps_per_epoch: int
    peak_tokens_per_second: float | None  # what the devices could do at most, if that is known
    peak_memory: int | None = None
    last_line: MetricsLine | None = None

    def __post_init__(self) -> None:
        # Each has its tokens, its own seconds, and its seconds with the evaluation and the save before it.
        self._recent: deque[tuple[int, float, float]] = deque(maxlen=_RECENT_STEPS)
        self._step_began = self._last_step_ended = time.monotonic()

    def begin_step(self) -> None:
        self._step_began = time.monotonic()
        if not self._recent:
            self._last_step_ended = self._step_began

    def at(self, step: int) -> Progress:
        tally, last, rate, remaining = self.tally, self.last_line, None, None
        if self._recent:
            tokens, seconds, all_seconds = map(sum, zip(*self._recent, strict=True))
            rate, remaining = (
                round(tokens / seconds, 1),
                round((self.total_steps - step) * all_seconds / len(self._recent)),
            )
        eval_step = max(tally.eval_losses, default=None)
        share = round(rate / self.peak_tokens_per_second, 4) if rate and self.peak_tokens_per_second else None
        means = {name: total / steps for name, (total, steps) in tally.unreported_metrics.items()}
        return Progress(
            step=step,
            total_steps=self.total_steps,
            percent=100 * step // self.total_steps,
            epoch=round(step / self.steps_per_epoch, 4),
            loss=tally.unreported_loss_sum / tally.unreported_steps if tally.unreported_steps else last and last.loss,
            eval_loss=None if eval_step is None else tally.eval_losses[eval_step],
            eval_step=eval_step,
            learning_rate=tally.learning_rate,
            grad_norm=tally.grad_norm,
            tokens_per_second=rate,
            share_of_peak=None if share and share > 1 else share,  # a busy machine slows the probe of a CPU's peak
            peak_memory_bytes=self.peak_memory,
            remaining_seconds=remaining,
            metrics=means or (last and last.metrics),
            update_time=timestamp(time.time()),
        )

    def add_step(self, loss: float, metrics: dict[str, float], tokens: int) -> None:
        tally = self.tally
        tally.loss_sum += loss
        tally.unreported_loss_sum += loss
        tally.unreported_steps += 1
        for name, value in metrics.items():
            total, steps = tally.unreported_metrics.get(name, (0, 0))
            tally.unreported_metrics[name] = total + value, steps + 1
        now = time.monotonic()
        self._recent.append((tokens, now - self._step_began, now - self._last_step_ended))
        self._last_step_ended = now

    def write_line(self, step: int, progress_log: ProgressLog | None) -> None:
        """Only the first rank gives a log."""
        of_this_step = {"evalLoss": self.tally.eval_losses.get(step), "evalLossError": self.tally.eval_errors.get(step)}
        self.last_line = MetricsLine.model_validate(self.at(step).to_json() | of_this_step | {"evalStep": None})
        self.mark_reported()
        if progress_log:
            progress_log.append(self.last_line)
            logger.info(_describe(self.last_line))

    def mark_reported(self) -> None:
        self.tally.unreported_loss_sum = self.tally.unreported_steps = 0
        self.tally.unreported_metrics = {}


def _describe(line: MetricsLine) -> str:
    parts = [
        f"step {line.step}/{line.total_steps}",
        line.loss is not None and f"loss {line.loss:.4f}",
        line.eval_loss is not None and f"eval loss {line.eval_loss:.4f}",
        *(f"{name} {value:.4f}" for name, value in (line.metrics or {}).items() if name in ("reward", "margin")),
        line.tokens_per_second and f"{line.tokens_per_second:,.0f} tokens/s",
        line.share_of_peak and f"{line.share_of_peak:.0%} of peak FLOPS",
        line.remaining_seconds and f"{format_duration(line.remaining_seconds)} left",
    ]
    return "  ".join(part for part in parts if isinstance(part, str))
