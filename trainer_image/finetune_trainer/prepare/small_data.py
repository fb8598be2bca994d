"""The batch, the epochs and the learning rate for a data set that is too small to be learned in one usual epoch.

`make bench NAME=defaults` checks these constants, and docs/guides/training.md states them.
"""

import math

from finetune_api.identity import EPOCHS, LEARNING_RATE
from finetune_api.spec import JobSpec
from finetune_api.spec.job import USUAL_BATCH_SIZE
from finetune_api.status.facts import ChosenTraining
from finetune_trainer.prepare.rows.preparation import PreparedRows

_ENOUGH_STEPS = 100
_BATCH_SIZES = {200: 4, 1200: 8, _ENOUGH_STEPS * USUAL_BATCH_SIZE: 16}  # for fewer rows than each
_MOST_EPOCHS = 5
# A long answer is learned by heart in a few epochs, which makes the model worse on other rows.
_LONG_ANSWER_TOKENS, _MOST_EPOCHS_OF_LONG_ANSWERS, _RATE_FACTOR_OF_LONG_ANSWERS = 48, 2, 0.5
_RATE, _AT_WIDTH, _UP_TO_ROWS = 1e-3, 576, 500  # it falls with the square root of each
_AT_SCALE = 2  # lora.alpha / lora.r


def with_chosen_training(spec: JobSpec, rows: PreparedRows, hidden_size: int) -> tuple[JobSpec, ChosenTraining | None]:
    """The spec to train by, and what was chosen for it, which is None if the spec or the usual defaults decide."""
    training, count = spec.training, rows.schedule(spec).rows
    is_open = not (training.epochs or training.max_steps or training.global_batch_size)
    has_answers, share = spec.dataset.loss_on != "all" and rows.format != "text", spec.method_traits.small_data_rate
    least = next((size for limit, size in _BATCH_SIZES.items() if count < limit), None)
    if not (is_open and has_answers and share and least):
        return spec, None
    batch, is_long = spec.rounded_batch_size(least), rows.train.learned > _LONG_ANSWER_TOKENS * rows.train.rows
    epochs = min(math.ceil(_ENOUGH_STEPS * batch / count), _MOST_EPOCHS_OF_LONG_ANSWERS if is_long else _MOST_EPOCHS)
    chosen = ChosenTraining(epochs=epochs)
    if spec.lora and not training.learning_rate and "adam" in training.optimizer:
        rate = _RATE * math.sqrt(_AT_WIDTH / max(hidden_size, _AT_WIDTH) * _UP_TO_ROWS / max(count, _UP_TO_ROWS))
        rate *= min(1, _AT_SCALE * spec.lora.r / spec.lora.alpha) * (_RATE_FACTOR_OF_LONG_ANSWERS if is_long else 1)
        chosen.learning_rate = max(spec.default_learning_rate, float(f"{share * rate:.1e}"))
    return chosen.applied_to(spec, batch), chosen


def fields_that_change_nothing(spec: JobSpec, rows: PreparedRows, hidden_size: int) -> list[str]:
    """Of the epochs and the rate, those that give this same run whether they are unset or have their former default."""
    _, without_epochs = with_chosen_training(spec.with_training(epochs=None), rows, hidden_size)
    without_rate, _ = with_chosen_training(spec.with_training(learning_rate=None), rows, hidden_size)
    has_usual_rate = without_rate.learning_rate == spec.default_learning_rate
    return [EPOCHS] * (without_epochs is None) + [LEARNING_RATE] * has_usual_rate
