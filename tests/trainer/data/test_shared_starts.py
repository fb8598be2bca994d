"""The layout in which a shared start is there once, and the micro batches that make use of it."""

import numpy as np
import pytest

from finetune_trainer.data.micro_batches import MicroBatcher, heaviest_batches
from finetune_trainer.data.schedule import Schedule
from finetune_trainer.data.shared_starts import LEAST_SHARED, distinct_tokens, join


def branching(seed, count=12):
    """Each sequence goes on from somewhere in an earlier one, or from nowhere. Some add nothing."""
    random, sequences = np.random.default_rng(seed), []
    for _ in range(count):
        earlier = sequences[random.integers(len(sequences))] if sequences else np.arange(0)
        start = earlier[: random.integers(len(earlier) + 9)]
        sequences.append(np.concatenate([start, random.integers(600, size=random.integers(not len(start), 40))]))
    return sequences


@pytest.mark.parametrize("seed", range(30))
def test_every_sequence_can_be_read_back_and_no_token_serves_two_that_differ_before_it(seed):
    sequences = branching(seed)
    joined, before = join(sequences), {}
    assert len(joined.ids) == distinct_tokens(sequences) == sum(added for _, added in joined.stretches)
    for sequence, places in zip(sequences, joined.places, strict=True):
        assert joined.ids[places].tolist() == sequence.tolist()
        assert joined.positions[places].tolist() == list(range(len(sequence)))
        for position, place in enumerate(places):
            assert before.setdefault(place, places[:position].tolist()) == places[:position].tolist()


@pytest.mark.parametrize(("shared", "tokens"), [(LEAST_SHARED - 1, 3 * LEAST_SHARED), (40, 43)])
def test_a_start_is_there_once_unless_it_is_very_short(shared, tokens):
    assert len(join([np.array([*range(shared), last]) for last in (7, 8, 9)]).ids) == tokens


def test_rows_with_the_same_start_go_into_the_same_micro_batch():
    rows = [np.array([row % 2] * 100 + [row] * (10 + row // 2 * 3)) for row in range(8)]
    batcher, lengths = MicroBatcher(0, 1, 4, padded=False), np.array(list(map(len, rows)))
    batches = batcher.micro_batches(list(range(8)), lengths, sharing=lambda row: [rows[row]])
    assert sorted(map(sorted, batches)) == [[0, 2, 4, 6], [1, 3, 5, 7]]


@pytest.mark.parametrize("seed", range(5))
def test_no_micro_batch_is_heavier_than_the_plan_is_told(seed):
    rows = [np.concatenate([np.arange(50), each]) for each in branching(seed, 40)]
    schedule, lengths = Schedule(40, 8, seed), np.array(list(map(len, rows)))
    told = heaviest_batches(schedule, 10, lengths, lambda row: [rows[row]], start_of_all=50)
    assert told[-1] <= heaviest_batches(schedule, 10, lengths)[-1] - 7 * 50
    for power, most in enumerate(told):
        for step in range(1, 11):
            batcher = MicroBatcher(0, 1, 2**power, padded=False)
            for batch in batcher.micro_batches(schedule.rows_of(step), lengths, sharing=lambda row: [rows[row]]):
                assert distinct_tokens([rows[row] for row in batch]) <= most
