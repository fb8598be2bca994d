"""Chooses whole groups of rows to hold out, by a hash of each, so that a group keeps its side as the data grows."""

import math

import numpy as np
from numpy.typing import NDArray

from finetune_api.spec.dataset import Eval
from finetune_trainer.overlap.copies import Rows
from finetune_trainer.overlap.fingerprints import NO_GROUP, mixed
from finetune_trainer.scoring.classes import NO_LABEL

_TOLERANCE = 0.15  # of the share that was asked for. Within it, no group moves only to make the count exact
_MOST_TRIED = 10_000  # further groups, to fill what the count still lacks


def rows_asked_for(settings: Eval, total: int) -> int:
    return settings.rows or max(1, round((settings.fraction or 0) * total))


def draws_of(
    groups: Rows, keys: NDArray[np.uint64], sizes: NDArray[np.uint32], values: NDArray[np.uint64], seed: int
) -> NDArray[np.float64]:
    """For each group, a number from 0 to 1 that follows from its groupBy value, or else from its shortest prompt.

    Later copies mostly add words, so the shortest one stays, and it does not depend on the order of the rows.
    """
    has_value = values != NO_GROUP
    keys, sizes = np.where(has_value, values, keys), np.where(has_value, 0, sizes + 1).astype(np.uint32)
    shortest, lowest = np.full(len(groups), 2**32 - 1, np.uint32), np.full(len(groups), 2**64 - 1, np.uint64)
    np.minimum.at(shortest, groups, sizes)
    is_shortest = sizes == shortest[groups]
    np.minimum.at(lowest, groups[is_shortest], keys[is_shortest])
    return mixed(lowest ^ mixed(np.array([seed + 1], np.uint64))) / 2.0**64


def choose_held_out(
    settings: Eval, groups: Rows, draws: NDArray[np.float64], may_go: NDArray[np.bool_], labels: list[NDArray[np.int8]]
) -> NDArray[np.bool_]:
    """A mask of the rows to hold out, from those in `may_go`. It never takes the last group."""
    asked, sizes = rows_asked_for(settings, len(groups)), np.bincount(groups, minlength=len(groups))
    is_free = sizes > 0
    is_free[groups[~may_go]] = False
    if not is_free.any() or np.count_nonzero(sizes) < 2:
        return np.zeros(len(groups), bool)
    least = most = asked
    if settings.fraction:
        least, most = math.ceil(asked * (1 - _TOLERANCE)), math.floor(asked * (1 + _TOLERANCE))
    needed, kept = _for_the_classes(labels, groups, draws + ~(is_free & (sizes <= most)), asked / len(groups))
    order = np.flatnonzero(is_free & (sizes <= most) & ~kept)
    order = order[np.argsort(draws[order] - needed[order])][: np.count_nonzero(sizes) - 1]
    if settings.fraction:
        most = np.clip(sizes[order[needed[order] | (draws[order] < settings.fraction)]].sum(), least, most)
    taken = int(np.searchsorted(np.cumsum(sizes[order]), most, side="right"))
    chosen, count = np.zeros(len(groups), bool), sizes[order[:taken]].sum()
    chosen[order[:taken]] = True
    for group in order[taken : taken + _MOST_TRIED]:
        if count < least and count + sizes[group] <= max(most, asked):
            chosen[group], count = True, count + sizes[group]
    if not count:  # every group is larger than what was asked for
        chosen[np.argmin(np.where(is_free, sizes + kept * len(groups), 3 * len(groups)))] = True
    return chosen[groups]


def _for_the_classes(
    labels: list[NDArray[np.int8]], groups: Rows, draws: NDArray[np.float64], share: float
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The groups to hold out first, and those never to, so that each class is on both sides, and most of it trains.

    A class with a single group is trained on. Stricter shares would move more groups when the data grows.
    """
    needed, kept = np.zeros(len(groups), bool), np.zeros(len(groups), bool)
    by_draw, most = np.argsort(draws[groups], kind="stable").astype(np.int32), max(0.5, 1.5 * share)
    for of_rows in labels:
        ordered = of_rows[by_draw]
        for label in np.setdiff1d(np.unique(ordered), [NO_LABEL]):
            of_class = groups[by_draw[ordered == label]]
            beyond = of_class[int(most * len(of_class)) :]
            needed[of_class[0]] = kept[of_class[-1]] = True
            kept[beyond[beyond != of_class[0]]] = True
    return needed & ~kept, kept
