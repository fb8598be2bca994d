"""A mean with its 95% interval."""

import random
import statistics

import pytest

from finetune_trainer.scoring.intervals import interval_of_a_loss, interval_of_a_mean


def test_the_intervals_are_the_textbooks_and_cover_the_true_mean():
    assert interval_of_a_mean([1] * 81 + [0] * 182) == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe, 1998
    assert interval_of_a_mean([0] * 20) == pytest.approx((0, 0.1611), abs=1e-4)
    choose, covered = random.Random(0), []
    for _ in range(400):
        low, high = interval_of_a_loss([((n := choose.randint(1, 50)) * choose.gauss(2, 0.5), n) for _ in range(100)])
        covered.append(low < 2 < high)
    assert 0.91 < statistics.fmean(covered) < 0.98
