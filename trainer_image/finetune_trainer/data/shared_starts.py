"""Sequences that begin with the same tokens, such as a system prompt, and a layout that has those tokens once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

LEAST_SHARED = 16  # tokens; fewer save less than it costs to gather their keys

Tokens = NDArray[np.integer]


@dataclass(frozen=True)
class Joined:
    """Sequences as one, in which a token may serve several of them."""

    ids: Tokens
    positions: Tokens
    places: list[Tokens]  # for each sequence, where its tokens are in `ids`
    stretches: list[tuple[int, int]]  # the parts of `ids` in turn: a sequence's number, and how many tokens it adds

    @property
    def shares(self) -> bool:
        return len(self.ids) < sum(map(len, self.places))


def common_start(first: Tokens, second: Tokens) -> int:
    """How many tokens both begin with."""
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    return int(differs.argmax()) if differs.any() else length


def by_start(sequences: Sequence[Tokens]) -> list[int]:
    """The sequences' numbers, in an order in which each shares no more with any earlier one than with the last."""
    return sorted(range(len(sequences)), key=lambda number: sequences[number].tobytes())


def distinct_tokens(sequences: Sequence[Tokens]) -> int:
    """The tokens that are left when the sequences are joined with their starts shared."""
    return sum(len(sequences[number]) - shared for number, shared in _with_shared_lengths(sequences))


def join(sequences: Sequence[Tokens], *, share: bool = True) -> Joined:
    order = _with_shared_lengths(sequences) if share else ((number, 0) for number in range(len(sequences)))
    places: dict[int, Tokens] = {}
    ids, positions, stretches, last, end = [], [], [], np.arange(0), 0
    for number, shared in order:
        added = len(sequences[number]) - shared
        places[number] = last = np.concatenate([last[:shared], np.arange(end, end + added)])
        if added:
            ids.append(sequences[number][shared:])
            positions.append(np.arange(shared, shared + added))
            stretches.append((number, added))
            end += added
    return Joined(np.concatenate(ids), np.concatenate(positions), [places[each] for each in sorted(places)], stretches)


def _with_shared_lengths(sequences: Sequence[Tokens]) -> Iterator[tuple[int, int]]:
    last = None
    for number in by_start(sequences):
        shared = 0 if last is None else common_start(last, sequences[number])
        yield number, shared if shared >= LEAST_SHARED else 0
        last = sequences[number]
