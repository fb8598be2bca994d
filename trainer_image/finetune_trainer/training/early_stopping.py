"""training.earlyStopping. It follows from the eval losses alone, so a resumed run stops at the same step."""

import math

from finetune_api.spec.tuning import EarlyStopping


class StoppedEarly(Exception):  # noqa: N818
    """Raised on every rank after the same evaluation."""


def has_stopped_improving(eval_losses: dict[int, float], settings: EarlyStopping) -> bool:
    best, since_the_best = math.inf, 0
    for _, loss in sorted(eval_losses.items()):
        best, since_the_best = (loss, 0) if loss < best - settings.min_delta else (best, since_the_best + 1)
    return since_the_best >= settings.patience
