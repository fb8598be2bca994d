"""How a step's rows are divided between devices and micro batches. That changes speed and memory, never the loss."""

import heapq
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from finetune_trainer.data.schedule import Schedule

FILLER = -1  # a row with no token to learn, for a device that has no row left in a step
_SIZES = [2**power for power in range(9)]
_EPOCHS_LOOKED_AT = 3
_STEPS_TRIED = 24

Lengths = NDArray[np.int32]


@dataclass(frozen=True)
class MicroBatcher:
    """Splits a step's rows into micro batches, and gives one device its own."""

    rank: int
    devices: int
    micro_batch_size: int
    padded: bool

    def micro_batches(self, rows: list[int], lengths: Lengths, count: int | None = None) -> list[list[int]]:
        """This device's micro batches. Every device gets as many, since all synchronize at each one."""
        count = count or -(-len(rows) // (self.devices * self.micro_batch_size))
        distribute = _by_length if self.padded else _by_tokens
        batches = distribute(rows, lengths, count * self.devices, self.micro_batch_size)
        ours = []
        for index in range(count):  # back and forth, so that no device always gets the heavier one
            position = self.devices - 1 - self.rank if index % 2 else self.rank
            ours.append(batches[index * self.devices + position] or [FILLER])
        return ours


def heaviest_batches(schedule: Schedule, total_steps: int, lengths: Lengths) -> list[int]:
    """The tokens of the heaviest micro batch of 1, 2, 4 and more rows, from the steps most likely to hold it."""
    steps = range(1, min(total_steps, _EPOCHS_LOOKED_AT * schedule.steps_per_epoch) + 1)
    weights = [(each.sum(), each.max()) for each in (lengths[schedule.rows_of(step)] for step in steps)]
    candidates = {int(step) + 1 for step in np.argsort(weights, axis=0)[-_STEPS_TRIED:].flat}
    batches, whole = [schedule.rows_of(step) for step in sorted(candidates)], schedule.global_batch_size
    return [
        max(int(lengths[each].sum()) for rows in batches for each in _by_tokens(rows, lengths, -(-whole // size), size))
        for size in _SIZES
        if size < 2 * whole
    ]


def _longest_first(rows: list[int], lengths: Lengths) -> list[int]:
    return sorted(rows, key=lambda row: -lengths[row])


def _by_length(rows: list[int], lengths: Lengths, count: int, _: int) -> list[list[int]]:
    """Rows of like length go together, which leaves the least padding."""
    return [part.tolist() for part in np.array_split(np.array(_longest_first(rows, lengths), dtype=int), count)]


def _by_tokens(rows: list[int], lengths: Lengths, count: int, most_rows: int) -> list[list[int]]:
    """Each row goes to the lightest batch that has room, so that no device waits for another."""
    batches: list[list[int]] = [[] for _ in range(count)]
    with_room = [(0, index) for index in range(count)]
    for row in _longest_first(rows, lengths):
        tokens, index = heapq.heappop(with_room)
        batches[index].append(row)
        if len(batches[index]) < most_rows:
            heapq.heappush(with_room, (tokens + int(lengths[row]), index))
    return batches
