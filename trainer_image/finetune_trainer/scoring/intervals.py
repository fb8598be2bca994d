"""A mean with its 95% interval."""

import math
import statistics

_Z = statistics.NormalDist().inv_cdf(0.975)
Interval = tuple[float, float] | tuple[None, None]


def interval_of_a_mean(values: list[float]) -> Interval:
    """Wilson's for a proportion, which holds near 0 and 1 and for few rows. Otherwise the normal one."""
    count, mean = len(values), statistics.fmean(values)
    if set(values) <= {0, 1}:
        weight = _Z**2 / count
        middle, margin = mean + weight / 2, math.sqrt(weight * mean * (1 - mean) + weight**2 / 4)
        return max(0, min(mean, (middle - margin) / (1 + weight))), min(1, max(mean, (middle + margin) / (1 + weight)))
    if count < 2:
        return None, None
    margin = _Z * statistics.stdev(values) / math.sqrt(count)
    return mean - margin, mean + margin


def margin_of_a_difference(first_error: float, second_error: float, samples: int) -> float:
    """Half the 95% interval of the difference of two means, from their standard errors and all their samples."""
    freedom = max(1, samples - 2)
    # Student's quantile, by its series in the normal one.
    quantile = _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
    return quantile * math.hypot(first_error, second_error)


def loss_per_token(rows: list[tuple[float, int]]) -> float:
    return math.fsum(loss for loss, _ in rows) / sum(tokens for _, tokens in rows)


def interval_of_a_loss(rows: list[tuple[float, int]]) -> Interval:
    """A row's tokens are not independent, so the rows are the sample, and the loss is a ratio of two of their sums."""
    if len(rows) < 2:
        return None, None
    mean, usual_tokens = loss_per_token(rows), statistics.fmean(tokens for _, tokens in rows)
    margin = _Z * statistics.stdev(loss - mean * tokens for loss, tokens in rows) / usual_tokens / math.sqrt(len(rows))
    return max(0, mean - margin), mean + margin
