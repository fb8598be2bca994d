"""Which rows each step sees: a pure function of the seed, the row count and the global batch, never of the hardware."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from finetune_api.spec.tuning import Training
from finetune_trainer.run.records import Part

Mix = tuple[tuple[int, int], ...]  # for each source: its rows, and how many of them an epoch takes


@dataclass(frozen=True)
class Schedule:
    """The order of the training rows, step by step. It keeps no state, so a resume needs only the step."""

    rows: int  # of an epoch
    global_batch_size: int
    seed: int
    mix: Mix = ()  # empty if an epoch is simply every row once

    @classmethod
    def of(cls, parts: list[Part], global_batch_size: int, seed: int) -> "Schedule":
        mix = tuple((part.sequences, part.sequences and max(1, round(part.sequences * part.weight))) for part in parts)
        is_weighted = any(size != taken for size, taken in mix)
        return cls(sum(taken for _, taken in mix), global_batch_size, seed, mix if is_weighted else ())

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.rows // self.global_batch_size)

    def total_steps(self, training: Training) -> int:
        return training.max_steps or max(1, math.ceil(round((training.epochs or 1) * self.steps_per_epoch, 6)))

    def rows_of(self, step: int) -> list[int]:
        """The row numbers of a step, which counts from 1. An epoch's last step may be short."""
        epoch, position = divmod(step - 1, self.steps_per_epoch)
        start = position * self.global_batch_size
        rows: list[int] = _order(self.seed, self.rows, epoch, self.mix)[start : start + self.global_batch_size].tolist()
        return rows


@lru_cache(maxsize=2)
def _order(seed: int, rows: int, epoch: int, mix: Mix) -> NDArray[np.int64]:
    # NumPy has frozen RandomState's stream, so a run resumes the same under a newer release.
    order = np.random.RandomState([seed, epoch + 1]).permutation(rows)
    return np.concatenate(list(_rows_of_sources(seed, epoch, mix)))[order] if mix else order


def _rows_of_sources(seed: int, epoch: int, mix: Mix) -> Iterator[NDArray[np.int64]]:
    """Each source goes on where the last epoch left it, so no row comes twice before every other has come once."""
    offset = 0
    for source, (size, count) in enumerate(mix):
        if size:
            first, last = epoch * count // size, ((epoch + 1) * count - 1) // size
            rounds = [
                np.random.RandomState([seed, each, source + 1]).permutation(size) for each in range(first, last + 1)
            ]
            yield offset + np.concatenate(rounds)[epoch * count % size :][:count]
        offset += size
