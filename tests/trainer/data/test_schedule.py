from random import Random

import numpy as np
import pytest

from finetune_api.spec.tuning import Training
from finetune_trainer.data.micro_batches import FILLER, MicroBatcher
from finetune_trainer.data.schedule import Schedule
from finetune_trainer.run.records import Part


@pytest.mark.parametrize("seed", range(100))
def test_an_epoch_shows_each_row_once_and_any_layout_shares_out_the_same_rows(seed):
    random = Random(seed)
    schedule = Schedule(rows=random.randint(1, 80), global_batch_size=random.randint(1, 20), seed=seed)
    devices, micro = random.randint(1, 9), random.randint(1, 5)
    accumulation = -(-schedule.global_batch_size // (devices * micro))
    epoch = [schedule.rows_of(schedule.steps_per_epoch + step + 1) for step in range(schedule.steps_per_epoch)]
    assert sorted(row for rows in epoch for row in rows) == list(range(schedule.rows))
    lengths, padded = np.array([random.randint(1, 99) for _ in range(schedule.rows)]), seed % 2 == 0
    for rows in epoch:
        shares = [
            MicroBatcher(rank, devices, micro, padded).micro_batches(rows, lengths, accumulation)
            for rank in range(devices)
        ]
        assert {len(batches) for batches in shares} == {accumulation}
        assert all(1 <= len(batch) <= micro for batches in shares for batch in batches)
        assert sorted(row for batches in shares for batch in batches for row in batch if row != FILLER) == sorted(rows)


def test_the_order_never_changes():
    """A change here would show a resumed run some rows twice, and others never."""
    assert [Schedule(10, 4, 42).rows_of(step) for step in (1, 3, 4)] == [[3, 1, 2, 9], [7, 4], [6, 3, 1, 7]]


@pytest.mark.parametrize(("training", "steps"), [({"epochs": 1.1}, 110), ({"epochs": 1e-9}, 1), ({"maxSteps": 7}, 7)])
def test_total_steps(training, steps):
    assert Schedule(1000, 10, 0).total_steps(Training.model_validate(training)) == steps


def test_a_weight_is_the_share_of_a_sources_rows_that_each_epoch_takes():
    schedule = Schedule.of([Part(sequences=10, weight=0.5), Part(sequences=3, weight=2)], global_batch_size=11, seed=1)
    first, second = (sorted(schedule.rows_of(step)) for step in (1, 2))
    assert first[5:] == second[5:] == [10, 10, 11, 11, 12, 12]
    assert sorted(first[:5] + second[:5]) == list(range(10))
