"""Tells whether a finished run is ruined: it learned nothing, or ended worse than it began."""

import math
from dataclasses import dataclass

from finetune_api.spec import JobSpec
from finetune_api.status.facts import Facts
from finetune_api.status.reports import Result, Ruin
from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.run.records import Tally
from finetune_trainer.scoring.intervals import margin_of_a_difference

_ROUNDING = 2e-3  # of an eval loss in 16 bits
_RUINOUS_RISE = 0.05  # of the eval loss
# The first and the last steps see other rows, so only a large rise of the training loss tells.
_RISE_FACTOR, _RISE_MARGIN = 1.5, 0.25
_MOST_STEPS_COMPARED = 20
_ROWS_FOR_A_STEADY_LOSS = 8


@dataclass(frozen=True)
class Finding:
    """What went wrong in training. One that is not clear is only warned of."""

    warning: JobWarning
    is_clear: bool

    @property
    def ruin(self) -> Ruin | None:
        return Ruin(reason=self.warning.reason, message=self.warning.message) if self.is_clear else None


def count_loss(tally: Tally, step: int, total_steps: int, loss: float, spread: float | None = None) -> None:
    """Sums the losses of the run's first and last tenth. `spread` is the standard deviation within the step."""
    window = min(_MOST_STEPS_COMPARED, max(1, total_steps // 10))
    square = None if spread is None else loss**2 + spread**2
    if step == 1:
        tally.first_loss = loss
    if step <= window:
        tally.opening_loss = _plus(tally.opening_loss, loss)
        tally.opening_squares = _plus(tally.opening_squares, square)
    if step > total_steps - window:
        tally.closing_loss = _plus(tally.closing_loss, loss)
        tally.closing_squares = _plus(tally.closing_squares, square)


def _standard_error(mean: float, mean_square: float, samples: float) -> float | None:
    """The standard error of a mean. None for a single sample, which shows no spread."""
    return math.sqrt(max(0, mean_square - mean**2) / (samples - 1)) if samples > 1 else None


def find_ruin(spec: JobSpec, facts: Facts, result: Result, tally: Tally) -> Finding | None:
    if how := _how_it_learned_nothing(spec, result, tally):
        return Finding(warning(WarningReason.NOTHING_LEARNED, how), is_clear=True)
    worse = (
        _fall_of_reward(spec, facts, result, tally)
        if spec.method_traits.is_rewarded
        else _rise_of_loss(facts, result, tally)
    )
    if worse is None:
        return None
    how, is_clear = worse
    cure = f"Lower training.learningRate, which is {spec.learning_rate:g}, or train for fewer steps"
    if result.eval_loss is None:
        cure += ". dataset.eval would measure it better"
    elif not spec.delivers_the_best:
        cure += ", or set checkpoints.useBest and change trigger"
    message = f"The model ended worse than it began: {how}. {cure}."
    return Finding(warning(WarningReason.MODEL_GOT_WORSE, message), is_clear)


def _how_it_learned_nothing(spec: JobSpec, result: Result, tally: Tally) -> str | None:
    is_rewarded = spec.method_traits.is_rewarded
    if tally.idle_steps >= result.steps:
        cure = (
            "If each prompt's completions all get the same reward, there is nothing to learn: check grpo.rewards."
            if is_rewarded
            else "A warm-up starts at a learning rate of 0, and fp16 skips steps that overflow. Raise training.epochs."
        )
        return f"No step changed the weights. {cure}"
    if not is_rewarded and result.eval_loss and result.eval_loss == result.base_eval_loss:
        return (
            "The eval loss is the base model's to the last digit, so the steps were lost to rounding. Raise "
            f"training.learningRate, which is {spec.learning_rate:g}."
        )
    return None


def _rise_of_loss(facts: Facts, result: Result, tally: Tally) -> tuple[str, bool] | None:
    """How the loss rose, in words, and whether that is clear. None if it did not."""
    before, after = result.base_eval_loss, result.eval_loss
    if before is None or after is None:
        first, last = _mean(tally.opening_loss), _mean(tally.closing_loss)
        # A rate that is far too high ruins the model within the first steps, and so raises their mean too.
        if tally.first_loss is not None and facts.global_batch_size >= _ROWS_FOR_A_STEADY_LOSS:
            first = min(first, tally.first_loss)
        if last > _RISE_FACTOR * first + _RISE_MARGIN:
            return f"its training loss rose from {first:.4g} in the first steps to {last:.4g} in the last", True
    elif _is_beyond_rounding(before, after):
        return f"its eval loss rose from {before:.4g} to {after:.4g}", after - before > _RUINOUS_RISE * abs(before)
    return None


def _fall_of_reward(spec: JobSpec, facts: Facts, result: Result, tally: Tally) -> tuple[str, bool] | None:
    """How the reward fell, in words, and whether that is beyond its 95% interval. None if it did not."""
    first, last = _mean(tally.opening_loss), _mean(tally.closing_loss)  # negated, as the eval losses are
    before, after = result.base_eval_loss, result.eval_loss
    if before is None or after is None:
        # A prompt's completions are not independent, so the prompts are the samples.
        prompts = facts.global_batch_size // spec.samples_per_row
        opening, closing = prompts * tally.opening_squares[1], prompts * tally.closing_squares[1]
        first_error = _standard_error(first, _mean(tally.opening_squares), opening)
        last_error = _standard_error(last, _mean(tally.closing_squares), closing)
        if _is_beyond_chance(first, last, first_error, last_error, opening + closing):
            return f"its mean reward fell from {0 - first:.4g} in the first steps to {0 - last:.4g} in the last", True
        return None
    last_error = tally.eval_errors.get(result.best_step or result.steps)
    first_error = tally.eval_errors.get(0, last_error)  # a checkpoint of an earlier release has none
    is_clear = _is_beyond_chance(before, after, first_error, last_error, 2 * facts.eval_rows)
    if is_clear or (_is_beyond_rounding(before, after) and not last < first):
        return f"its mean reward on the eval rows fell from {0 - before:.4g} to {0 - after:.4g}", is_clear
    return None


def _is_beyond_chance(
    before: float, after: float, first_error: float | None, last_error: float | None, samples: int
) -> bool:
    if first_error is None or last_error is None or not _is_beyond_rounding(before, after):
        return False
    return after - before > margin_of_a_difference(first_error, last_error, samples)


def _is_beyond_rounding(before: float, after: float) -> bool:
    return after > before + _ROUNDING * max(1, abs(before))


def _plus(total: tuple[float, int], value: float | None) -> tuple[float, int]:
    return total if value is None else (total[0] + value, total[1] + 1)


def _mean(total: tuple[float, int]) -> float:
    """NaN for a checkpoint of an earlier release, which has no sums."""
    return total[0] / total[1] if total[1] else math.nan
