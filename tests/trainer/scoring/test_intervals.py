"""A 95% interval covers the true score about that often, also where rows come in groups."""

import numpy as np
import pytest

from finetune_trainer.scoring.intervals import effective_rows, quantile, wilson
from tests.support.simulated_scores import coverage, false_wins, loss, macro_f1, min_recall, share_right


def test_the_intervals_are_the_textbooks():
    assert wilson(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe, 1998
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert [quantile(each) for each in (6, 31, None)] == pytest.approx([2.571, 2.042, 1.96], abs=0.005)


def test_rows_count_singly_unless_they_are_alike_within_their_groups():
    assert effective_rows(np.array([1.0, 0] * 10), np.ones(20)) == 20
    assert effective_rows(np.array([4.0, 0] * 10), np.full(20, 4.0)) == 20
    assert effective_rows(np.full(20, 4.0), np.full(20, 4.0)) == 20


@pytest.mark.parametrize(("groups", "most_rows"), [(80, 1), (40, 6)])
@pytest.mark.parametrize(("kind", "most"), [(share_right, 0.98), (loss, 0.98), (macro_f1, 0.98), (min_recall, 0.995)])
def test_an_interval_covers_about_95_percent(kind, most, groups, most_rows):
    assert 0.91 < coverage(kind, groups, most_rows, trials=400) < most


def test_the_paired_test_is_seldom_fooled_by_groups():
    assert false_wins(20, 8, trials=200) <= 0.045
