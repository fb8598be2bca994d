"""Finds the rows whose prompts are the same or nearly so, in time and memory that grow only as the rows do.

Near copies share most of their rare pairs of words. What many rows share, such as an instruction or the pattern of a
sum, is common, and counts for nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from finetune_trainer.overlap.fingerprints import LONE_TURN, NO_GROUP, batches_in, column_in

Rows = NDArray[np.int32]  # numbers of rows, or of groups of them
Links = tuple[Rows, Rows]

_MOST_SAMPLED_PROMPTS, _MOST_SAMPLED_SHINGLES = 20_000, 2_000_000
_MOST_PROMPTS_WITH_A_RARE_SHINGLE = 12  # of the sample
_MOST_VARIANTS = 32  # more prompts than this that resemble each other follow a pattern
_SKETCH, _INDEXED, _NEIGHBOURS = 12, 5, 3  # a prompt's lowest rare shingles; those that it is looked up by; see _pairs
_FEWEST_SHARED, _FEWEST_SHARED_WITH_OTHER_NUMBERS = 2, 8
_OF_THE_SHORTER, _OF_THE_LONGER, _NEARLY_ALL = 0.6, 0.3, 0.9  # the shares of rare shingles that must be shared
_NONE = np.uint32(2**32 - 1)  # fills the sketch of a short prompt
_AT_ONCE = 2**15


@dataclass(frozen=True)
class Groups:
    """For each row of some fingerprint files, the first row of each kind of group that it is in."""

    same: Rows  # with the same prompt
    copies: Rows  # with the same prompt or a near copy

    @classmethod
    def of(cls, paths: list[Path]) -> Self:
        _, firsts, prompt_of = np.unique(keys := column_in(paths, "key"), return_index=True, return_inverse=True)
        same, is_first = firsts.astype(np.int32)[prompt_of], np.zeros(len(keys), bool)
        is_first[firsts] = True
        del prompt_of
        close = [_conversations_to_their_openings(column_in(paths, "opening"), keys[firsts], firsts)]
        close = [(same[left], right) for left, right in close]
        # By their keys, the prompts are in an order that is random, and the same however the files are sorted.
        sketches = _sketches(paths, is_first, _common_shingles(paths, firsts[:_MOST_SAMPLED_PROMPTS], len(keys)))
        del keys
        numbers, loose = column_in(paths, "numbers"), []
        for left, right in _pairs(sketches):
            is_near, is_close = _compare(sketches[left], sketches[right], numbers[left] == numbers[right])
            loose.append((left[is_near], right[is_near]))
            close.append((left[is_close], right[is_close]))
        del sketches
        copies, most = same, min(_MOST_VARIANTS, max(4, len(firsts) // 2))
        for links in (close, close + loose):  # where the loose links chain into a pattern, the close ones still hold
            found = _components(len(same), links)[same]
            copies = np.where(np.bincount(found[is_first], minlength=len(same))[found] <= most, found, copies)
        return cls(same, copies)


def joined_by_column(groups: Rows, values: NDArray[np.uint64]) -> Rows:
    """The groups, with those joined that share a value of dataset.eval.groupBy."""
    if not len(rows := np.flatnonzero(values != NO_GROUP).astype(np.int32)):
        return groups
    _, firsts, value_of = np.unique(values[rows], return_index=True, return_inverse=True)
    return _components(len(groups), [(groups[rows], groups[rows[firsts[value_of]]])])[groups]


def seen_among(ours: list[Path], trained: list[Path]) -> NDArray[np.bool_]:
    """For each row of `ours`, whether a row of `trained` is a copy of it or in its group."""
    openings = column_in(ours, "opening")
    if not trained:
        return np.zeros(len(openings), bool)
    paths = [*ours, *trained]
    groups = joined_by_column(Groups.of(paths).copies, column_in(paths, "group"))
    lone_turns = column_in(trained, "key")[column_in(trained, "opening") == LONE_TURN]
    return np.isin(groups[: len(openings)], groups[len(openings) :]) | np.isin(openings, lone_turns)


def _conversations_to_their_openings(
    openings: NDArray[np.uint64], sorted_keys: NDArray[np.uint64], rows_of_keys: NDArray[np.intp]
) -> Links:
    """A conversation also learns the answer to its first question, which may be a row of its own."""
    places = np.searchsorted(sorted_keys, openings).clip(max=len(sorted_keys) - 1)
    rows = np.flatnonzero((sorted_keys[places] == openings) & (rows_of_keys[places] != np.arange(len(openings))))
    return rows.astype(np.int32), rows_of_keys[places[rows]].astype(np.int32)


def _distinct_shingles(paths: list[Path], chosen: NDArray[np.bool_]) -> Iterator[tuple[Rows, NDArray[np.uint32]]]:
    """The chosen rows' shingles, each with its row, a batch at a time. They are sorted by row and then by value."""
    start = 0
    for batch in batches_in(paths):
        rows = np.repeat(np.arange(start, start := start + len(batch)), batch["shingles"].value_lengths().to_numpy())
        both = (rows.astype(np.uint64) << np.uint64(32) | batch["shingles"].flatten().to_numpy())[chosen[rows]]
        both.sort()
        both = both[np.diff(both, prepend=np.uint64(2**64 - 1)) != 0]
        yield (both >> np.uint64(32)).astype(np.int32), both.astype(np.uint32)


def _common_shingles(paths: list[Path], sample: NDArray[np.intp], rows: int) -> NDArray[np.uint32]:
    lengths = np.concatenate([batch["shingles"].value_lengths().to_numpy() for batch in batches_in(paths)])
    sample, chosen = sample[np.cumsum(lengths[sample]) <= _MOST_SAMPLED_SHINGLES], np.zeros(rows, bool)
    chosen[sample] = True
    found = np.concatenate([shingles for _, shingles in _distinct_shingles(paths, chosen)])
    values, counts = np.unique(found, return_counts=True)
    return np.append(values[counts > np.clip(len(sample) // 2, 3, _MOST_PROMPTS_WITH_A_RARE_SHINGLE)], _NONE)


def _sketches(paths: list[Path], is_first: NDArray[np.bool_], common: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """The lowest rare shingles of each prompt: all of a short one's, and a fair sample of a long one's."""
    sketches = np.full((len(is_first), _SKETCH), _NONE)
    for rows, shingles in _distinct_shingles(paths, is_first):
        is_rare = common[np.searchsorted(common, shingles)] != shingles
        rows, shingles = rows[is_rare], shingles[is_rare]
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        sketches[rows[places < _SKETCH], places[places < _SKETCH]] = shingles[places < _SKETCH]
    return sketches


def _pairs(sketches: NDArray[np.uint32]) -> Iterator[Links]:
    """The prompts that are worth comparing: a few for each, however many share a shingle with it.

    Those that share an indexed shingle are sorted by their next one, which brings the most alike together.
    """
    parts = np.uint32(1 << (len(sketches) // (4 * _AT_ONCE)).bit_length())  # so that the index is never whole in memory
    for part in range(parts):
        columns = (sketches[:, place] for place in range(_INDEXED))
        found = [np.flatnonzero((each & (parts - 1) == part) & (each != _NONE)).astype(np.int32) for each in columns]
        rows, places = np.concatenate(found), np.repeat(np.arange(_INDEXED), list(map(len, found)))
        shingles = sketches[rows, places]
        order = np.argsort(shingles.astype(np.uint64) << np.uint64(32) | sketches[rows, places + 1])
        rows, shingles = rows[order], shingles[order]
        for distance in range(1, _NEIGHBOURS + 1):
            matches = np.flatnonzero(shingles[:-distance] == shingles[distance:])
            for start in range(0, len(matches), _AT_ONCE):
                yield rows[some := matches[start : start + _AT_ONCE]], rows[some + distance]


def _compare(left: NDArray[np.uint32], right: NDArray[np.uint32], have_same_numbers: Any) -> tuple[Any, Any]:
    """For each pair of sketches: whether they are near copies, and whether one is nearly all within the other."""
    both = np.sort(np.hstack([left, right]), axis=1)
    shared = ((both[:, 1:] == both[:, :-1]) & (both[:, 1:] != _NONE)).sum(axis=1)
    # Above the lower of their last entries, one sketch no longer tells what its prompt has.
    highest = np.minimum(np.minimum(left[:, -1:], right[:, -1:]), _NONE - 1)
    sizes = (left <= highest).sum(axis=1), (right <= highest).sum(axis=1)
    shorter, longer = np.minimum(*sizes), np.maximum(*sizes)
    is_near = (shared >= _OF_THE_SHORTER * shorter) & (shared >= _OF_THE_LONGER * longer)
    is_near &= shared >= np.where(have_same_numbers, _FEWEST_SHARED, _FEWEST_SHARED_WITH_OTHER_NUMBERS)
    return is_near, is_near & have_same_numbers & (shared >= _NEARLY_ALL * shorter)


def _components(count: int, links: list[Links]) -> Rows:
    """For each of `count` rows, the lowest row that links lead to."""
    left, right = (np.concatenate(each) for each in zip(*links, strict=True))
    roots = np.arange(count, dtype=np.int32)
    while (are_apart := roots[left] != roots[right]).any():
        left, right = roots[left[are_apart]], roots[right[are_apart]]
        np.minimum.at(roots, np.maximum(left, right), np.minimum(left, right))
        while (roots != (further := roots[roots])).any():
            roots = further
    return roots
