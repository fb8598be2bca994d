"""A metric over rows, for each model: its value on any of the rows, its interval, and whether a lead is real."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from finetune_api.spec.metrics import lower_is_better
from finetune_trainer.run.score_details import Estimate
from finetune_trainer.scoring import intervals
from finetune_trainer.scoring.intervals import CONFIDENCE, Interval, Totals

Mask = NDArray[np.bool_]
_ROWS_OVER_THOSE_OF_RECALL = 1.5  # F1 also rests on the rows that answer a class
_MOST_BLOCKS = 1000  # more groups are taken together, which is as valid, and bounds the time of a test


@dataclass
class Measure(ABC):
    """`groups` has each row's group, and `scored` the rows that each model has a score for."""

    metric: str
    groups: NDArray[np.int64]
    scored: dict[str, Mask]
    # The same metric if every answer that was cut at the default limit counts against the tuned model.
    worst_case: "Measure | None" = field(default=None, kw_only=True)

    @property
    def sign(self) -> int:
        """1 if a higher value is better, else -1."""
        return -1 if lower_is_better(self.metric) else 1

    def has(self, model: str) -> bool:
        return model in self.scored and bool(self.scored[model].any())

    def shared_with(self, model: str) -> Mask:
        return self.scored["tuned"] & self.scored[model]

    def value(self, model: str, rows: Mask | None = None) -> float:
        """On the given rows, or on all that the model has a score for."""
        return float(self._statistic(self._by_group(model, rows).sum(axis=0)))

    def estimate(self, model: str) -> Estimate:
        low, high = self._interval(model)
        return Estimate(mean=self.value(model), low=low, high=high, rows=int(self.scored[model].sum()))

    def is_clearly_better(self, model: str, than: str) -> bool:
        """By a paired test on the rows that both have, so that chance alone would pass it one time in forty."""
        rows = self.scored[model] & self.scored[than]
        if not rows.any():
            return False
        ours, theirs = self._by_group(model, rows), self._by_group(than, rows)
        chance = intervals.chance_of_such_a_lead(ours, theirs, lambda totals: self.sign * self._statistic(totals))
        return chance <= (1 - CONFIDENCE) / 2

    def _by_group(self, model: str, rows: Mask | None = None, most: int = _MOST_BLOCKS) -> Totals:
        chosen = np.flatnonzero(self.scored[model] if rows is None else rows)
        return self._totals(model, chosen, np.unique(self.groups[chosen], return_inverse=True)[1] % most)

    @abstractmethod
    def _totals(self, model: str, rows: NDArray[np.intp], blocks: NDArray[np.intp]) -> Totals:
        """The sums of those rows, with a line for each block."""

    @abstractmethod
    def _statistic(self, totals: Totals) -> NDArray[np.float64]: ...

    @abstractmethod
    def _interval(self, model: str) -> Interval: ...


@dataclass
class Mean(Measure):
    """The mean of the rows' scores. With `counts`, the ratio of two sums, as a loss for each token is."""

    sums: dict[str, NDArray[np.float64]]
    counts: NDArray[np.float64] | None = None

    def _totals(self, model: str, rows: NDArray[np.intp], blocks: NDArray[np.intp]) -> Totals:
        counts = np.ones(len(rows)) if self.counts is None else self.counts[rows]
        return np.stack([np.bincount(blocks, self.sums[model][rows]), np.bincount(blocks, counts)], axis=-1)

    def _statistic(self, totals: Totals) -> NDArray[np.float64]:
        return totals[..., 0] / totals[..., 1]

    def _interval(self, model: str) -> Interval:
        sums, counts = self._by_group(model, most=len(self.groups)).T
        if self.counts is None and np.isin(self.sums[model][self.scored[model]], (0, 1)).all():
            return intervals.wilson(self.value(model), intervals.effective_rows(sums, counts))
        low, high = interval = intervals.interval_of_a_ratio(sums, counts)
        return interval if self.counts is None or low is None or high is None else (max(0, low), high)


@dataclass
class ByClass(Measure):
    """A metric over the classes that the rows expect. Labels go by their places; any other answer by their count."""

    labels: list[str]
    expected: NDArray[np.int64]
    given: dict[str, NDArray[np.int64]]

    def counts(self, model: str) -> Totals:
        """For each class: the rows that are right, the rows that expect it, and the rows that answer it."""
        totals: Totals = self._by_group(model).sum(axis=0).reshape(3, -1)
        return totals

    def _totals(self, model: str, rows: NDArray[np.intp], blocks: NDArray[np.intp]) -> Totals:
        expected, given = self.expected[rows], self.given[model][rows]
        totals = np.zeros((blocks.max() + 1, 3, len(self.labels) + 1))
        for kind, (labels, counts) in enumerate(((expected, expected == given), (expected, 1), (given, 1))):
            np.add.at(totals[:, kind], (blocks, labels), counts)
        return totals[..., :-1].reshape(len(totals), -1)

    def _recalls(self, model: str) -> list[tuple[float, float]]:
        """Each expected class's recall, and the independent rows that it rests on."""
        right, expected, _ = (each.T for each in np.split(self._by_group(model), 3, axis=-1))
        return [
            (hits.sum() / rows.sum(), intervals.effective_rows(hits[rows > 0], rows[rows > 0]))
            for hits, rows in zip(right, expected, strict=True)
            if rows.any()
        ]


class MacroF1(ByClass):
    """The mean F1 of the classes, so that a rare one counts as much as a common one."""

    def _statistic(self, totals: Totals) -> NDArray[np.float64]:
        right, expected, given = np.split(totals, 3, axis=-1)
        scores = 2 * right / np.maximum(expected + given, 1)
        return np.asarray(scores.sum(axis=-1) / np.maximum((expected > 0).sum(axis=-1), 1))

    def _interval(self, model: str) -> Interval:
        """Wilson's, on the rows that the jackknife's variance amounts to.

        A class that is all right shows no variance, so that number is at most what the classes' sizes allow.
        """
        value, by_group, recalls = self.value(model), self._by_group(model), self._recalls(model)
        rows = len(recalls) ** 2 / sum(1 / count for _, count in recalls)
        if (variance := intervals.jackknife_variance(by_group, self._statistic)) and 0 < value < 1:
            allowance = (intervals.quantile() / intervals.quantile(len(by_group))) ** 2
            rows = min(_ROWS_OVER_THOSE_OF_RECALL * rows, allowance * value * (1 - value) / variance)
        return intervals.wilson(value, rows)


class MinRecall(ByClass):
    """The share of the weakest class's rows that are answered right."""

    def _statistic(self, totals: Totals) -> NDArray[np.float64]:
        right, expected, _ = np.split(totals, 3, axis=-1)
        return np.asarray(np.where(expected > 0, right / np.maximum(expected, 1), 1).min(axis=-1))

    def _interval(self, model: str) -> Interval:
        """The lowest of many recalls is low by chance, so the upper end allows for their number.

        It is then seldom passed, which leaves nearly all of the 5% to the lower end.
        """
        recalls = self._recalls(model)
        low = min(intervals.wilson(*each, confidence=2 * CONFIDENCE - 1)[0] for each in recalls)
        return low, min(intervals.wilson(*each, confidence=1 - (1 - CONFIDENCE) / len(recalls))[1] for each in recalls)
