"""How a step's rows are divided between devices and micro batches. That changes speed and memory, never the loss."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from finetune_trainer.data.schedule import Schedule
from finetune_trainer.data.shared_starts import Tokens, by_start, distinct_tokens

FILLER = -1  # a row with no token to learn, for a device that has no row left in a step
_SIZES = [2**power for power in range(9)]
_EPOCHS_LOOKED_AT = 3
_STEPS_TRIED = 24

Lengths = NDArray[np.int32]
Sequences = Callable[[int], list[Tokens]]  # those of a row, by its number


@dataclass(frozen=True)
class MicroBatcher:
    """Splits a step's rows into micro batches, and gives one device its own."""

    rank: int
    devices: int
    micro_batch_size: int
    padded: bool

    def micro_batches(
        self, rows: list[int], lengths: Lengths, count: int | None = None, sharing: Sequences | None = None
    ) -> list[list[int]]:
        """This device's micro batches. Every device gets as many, since all synchronize at each one.

        `sharing` reads the rows, if those of a micro batch share their starts.
        """
        count = count or -(-len(rows) // (self.devices * self.micro_batch_size))
        if sharing:
            batches = _by_shared_tokens(rows, sharing, count * self.devices, self.micro_batch_size)
        else:
            distribute = _by_length if self.padded else _by_tokens
            batches = distribute(rows, lengths, count * self.devices, self.micro_batch_size)
        ours = []
        for index in range(count):  # back and forth, so that no device always gets the heavier one
            position = self.devices - 1 - self.rank if index % 2 else self.rank
            ours.append(batches[index * self.devices + position] or [FILLER])
        return ours


def heaviest_batches(
    schedule: Schedule, total_steps: int, lengths: Lengths, sharing: Sequences | None = None, start_of_all: int = 0
) -> list[int]:
    """The tokens of the heaviest micro batch of 1, 2, 4 and more rows, from the steps most likely to hold it.

    With `sharing`, it counts only on what every step is sure to share: within a row, and the start of all rows.
    """
    steps = range(1, min(total_steps, _EPOCHS_LOOKED_AT * schedule.steps_per_epoch) + 1)
    weights = [(each.sum(), each.max()) for each in (lengths[schedule.rows_of(step)] for step in steps)]
    candidates = {int(step) + 1 for step in np.argsort(weights, axis=0)[-_STEPS_TRIED:].flat}
    batches, whole = [schedule.rows_of(step) for step in sorted(candidates)], schedule.global_batch_size
    own = {row: distinct_tokens(sharing(row)) if sharing else int(lengths[row]) for rows in batches for row in rows}
    return [
        max(
            start_of_all + sum(own[row] - start_of_all for row in each)
            for rows in batches
            for each in _by_tokens(rows, own, -(-whole // size), size)
        )
        for size in _SIZES
        if size < 2 * whole
    ]


def _by_shared_tokens(rows: list[int], read: Sequences, count: int, most_rows: int) -> list[list[int]]:
    """Balanced by their tokens, or with like starts together: whichever has the lighter heaviest batch."""
    sequences = {row: read(row) for row in rows}
    balanced = _by_tokens(rows, {row: distinct_tokens(each) for row, each in sequences.items()}, count, most_rows)
    ordered = np.array(rows, dtype=int)[by_start([sequences[row][0] for row in rows])]

    def heaviest(batches: list[list[int]]) -> int:
        return max(distinct_tokens([each for row in batch for each in sequences[row]]) for batch in batches)

    return min(balanced, [part.tolist() for part in np.array_split(ordered, count)], key=heaviest)


def _longest_first(rows: list[int], lengths: Lengths | Mapping[int, int]) -> list[int]:
    return sorted(rows, key=lambda row: -lengths[row])


def _by_length(rows: list[int], lengths: Lengths, count: int, _: int) -> list[list[int]]:
    """Rows of like length go together, which leaves the least padding."""
    return [part.tolist() for part in np.array_split(np.array(_longest_first(rows, lengths), dtype=int), count)]


def _by_tokens(rows: list[int], lengths: Lengths | Mapping[int, int], count: int, most_rows: int) -> list[list[int]]:
    """Each row goes to the lightest batch that has room, so that no device waits for another."""
    batches: list[list[int]] = [[] for _ in range(count)]
    with_room = [(0, index) for index in range(count)]
    for row in _longest_first(rows, lengths):
        tokens, index = heapq.heappop(with_room)
        batches[index].append(row)
        if len(batches[index]) < most_rows:
            heapq.heappush(with_room, (tokens + int(lengths[row]), index))
    return batches
