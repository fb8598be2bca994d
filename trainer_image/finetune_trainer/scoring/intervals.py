"""95% intervals, and a paired test. Rows in one group are not independent, so the groups are the sample."""

import math
import statistics
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Totals = NDArray[np.float64]  # its last axis has the sums that a statistic is computed from, such as a loss and tokens
Statistic = Callable[[Totals], NDArray[np.float64]]
Interval = tuple[float, float] | tuple[None, None]

CONFIDENCE = 0.95
_SHUFFLES, _AT_ONCE = 8000, 500


def quantile(groups: int | None = None, confidence: float = CONFIDENCE) -> float:
    """Student's, for the mean of that many groups, by its series in the normal one. With None, the normal one."""
    z = statistics.NormalDist().inv_cdf((1 + confidence) / 2)
    if groups is None:
        return z
    terms = z, (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return sum(term / max(1, groups - 1) ** power for power, term in enumerate(terms))


def margin_of_a_difference(first_error: float, second_error: float, samples: int) -> float:
    """Half the 95% interval of the difference of two means, from their standard errors and all their samples."""
    return quantile(samples - 1) * math.hypot(first_error, second_error)


def wilson(share: float, rows: float, confidence: float = CONFIDENCE) -> tuple[float, float]:
    """Wilson's interval of a proportion, which holds near 0 and 1 and for few rows."""
    weight = quantile(None, confidence) ** 2 / rows
    middle, margin = share + weight / 2, math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    return max(0, min(share, (middle - margin) / (1 + weight))), min(1, max(share, (middle + margin) / (1 + weight)))


def variance_of_a_ratio(sums: Totals, counts: Totals) -> float:
    """Of sum(sums) / sum(counts), where each entry is one group's. It needs two groups."""
    residuals = sums - sums.sum() / counts.sum() * counts
    return float(len(sums) / (len(sums) - 1) * (residuals**2).sum() / counts.sum() ** 2)


def interval_of_a_ratio(sums: Totals, counts: Totals) -> Interval:
    if len(sums) < 2:
        return None, None
    mean, margin = sums.sum() / counts.sum(), quantile(len(sums)) * math.sqrt(variance_of_a_ratio(sums, counts))
    return float(mean - margin), float(mean + margin)


def effective_rows(right: Totals, counts: Totals) -> float:
    """How many independent rows would tell a proportion as well as these groups do, as Korn and Graubard count."""
    rows, share = counts.sum(), right.sum() / counts.sum()
    if_alike = float(rows**2 / (counts**2).sum())  # if a group's rows were always right or wrong together
    if len(counts) in (1, rows) or not (variance := variance_of_a_ratio(right, counts)):
        return if_alike
    allowance = (quantile(int(rows)) / quantile(len(counts))) ** 2
    return float(np.clip(share * (1 - share) / variance * allowance, if_alike, rows))


def jackknife_variance(by_group: Totals, statistic: Statistic) -> float:
    without_each = statistic(by_group.sum(axis=0) - by_group)
    return float((len(by_group) - 1) * without_each.var())


def chance_of_such_a_lead(ours: Totals, theirs: Totals, statistic: Statistic) -> float:
    """How often our statistic would lead by as much if the two models' results in each group were swapped at random.

    That is the one-sided p-value of a paired permutation test. It is seeded, so the same answers get the same verdict.
    """
    gaps, totals, random = ours - theirs, (ours.sum(axis=0), theirs.sum(axis=0)), np.random.RandomState(0)
    lead, as_large = statistic(totals[0]) - statistic(totals[1]), 0
    for _ in range(_SHUFFLES // _AT_ONCE):
        moved = random.randint(0, 2, (_AT_ONCE, len(gaps))) @ gaps
        as_large += int((statistic(totals[0] - moved) - statistic(totals[1] + moved) >= lead - 1e-12).sum())
    return (as_large + 1) / (_SHUFFLES + 1)
