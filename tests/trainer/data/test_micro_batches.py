"""How a step's rows are divided between devices and micro batches."""

import numpy as np

from finetune_trainer.data.micro_batches import MicroBatcher, heaviest_batches
from finetune_trainer.data.schedule import Schedule


def test_padded_rows_go_with_their_like_and_joined_rows_are_balanced_by_tokens():
    lengths, rows = np.array([90, 10, 80, 20, 70, 30, 60, 40]), list(range(8))

    def dealt(padded):
        return [
            [lengths[b].tolist() for b in MicroBatcher(rank, 2, 2, padded).micro_batches(rows, lengths)]
            for rank in (0, 1)
        ]

    assert dealt(padded=True) == [[[90, 80], [20, 10]], [[70, 60], [40, 30]]]
    assert {sum(batch) for batches in dealt(padded=False) for batch in batches} == {100}


def test_the_heaviest_micro_batches_are_those_of_the_run():
    lengths = np.random.RandomState(0).lognormal(5, 0.6, 4000).astype(np.int32)
    schedule = Schedule(len(lengths), 16, seed=1)
    steps = [schedule.rows_of(step + 1) for step in range(250)]
    true = [
        max(
            lengths[batch].sum()
            for rows in steps
            for batch in MicroBatcher(0, 1, size, False).micro_batches(rows, lengths)
        )
        for size in (1, 2, 4, 8, 16)
    ]
    assert heaviest_batches(schedule, 250, lengths) == true


def test_a_steps_longest_row_is_in_a_first_micro_batch_as_the_plan_assumes():
    random = np.random.RandomState(0)
    for _ in range(200):
        devices, size, padded = random.randint(1, 5), random.randint(1, 5), bool(random.randint(2))
        lengths = random.permutation(1000)[: random.randint(1, 40)] + 1
        first = MicroBatcher(0, devices, size, padded).micro_batches(list(range(len(lengths))), lengths)[0]
        assert lengths.argmax() in first
