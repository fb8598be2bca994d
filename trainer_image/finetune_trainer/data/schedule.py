"""Which rows each step sees: a pure function of the seed, the row count and the global batch, never of the hardware."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from finetune_api.spec.tuning import Training

FILLER = -1  # a row with no token to learn, for a device whose share of a step has run out


@dataclass(frozen=True)
class Schedule:
    rows: int
    global_batch_size: int
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.rows // self.global_batch_size)

    def total_steps(self, training: Training) -> int:
        return training.max_steps or max(1, math.ceil(round(training.epochs * self.steps_per_epoch, 6)))

    def rows_of(self, step: int) -> list[int]:
        """Steps count from 1. An epoch's last step may be short."""
        epoch, position = divmod(step - 1, self.steps_per_epoch)
        start = position * self.global_batch_size
        rows: list[int] = _order(self.seed, self.rows, epoch)[start : start + self.global_batch_size].tolist()
        return rows


@dataclass(frozen=True)
class Share:
    """One device's part of the work."""

    rank: int
    devices: int
    micro_batch_size: int

    def micro_batches(self, rows: list[int], count: int | None = None) -> Iterator[list[int]]:
        """Every device gets the same number, since each one is a meeting of all of them."""
        size, ours = self.micro_batch_size, rows[self.rank :: self.devices]
        for index in range(count or -(-len(rows) // (self.devices * size))):
            yield ours[index * size : (index + 1) * size] or [FILLER]


def held_out(rows: int, count: int, seed: int) -> NDArray[np.bool_]:
    chosen = np.zeros(rows, dtype=bool)
    chosen[np.random.RandomState([seed, 0, 0]).permutation(rows)[:count]] = True
    return chosen


@lru_cache(maxsize=2)
def _order(seed: int, rows: int, epoch: int) -> NDArray[np.int64]:
    # NumPy has frozen RandomState's stream, so a run resumes the same under a newer release.
    return np.random.RandomState([seed, epoch + 1]).permutation(rows)
