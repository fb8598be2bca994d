"""Held-out sets whose true scores are known, to count how often an interval covers them, and a test is fooled."""

import numpy as np

from finetune_trainer.scoring.measures import MacroF1, Mean, MinRecall

SHARES = np.array([0.35, 0.25, 0.2, 0.12, 0.08])  # of the classes
RECALLS = np.array([0.9, 0.85, 0.7, 0.75, 0.5])


def rows_in_groups(random, groups, most_rows):
    return np.repeat(np.arange(groups), random.integers(1, most_rows + 1, groups))


def outcomes(random, group_of, chance):
    """Whether each row is right. Four rows in five follow their group, as near copies do."""
    of_groups = random.random(group_of.max() + 1)[group_of]
    return np.where(random.random(len(group_of)) < 0.8, of_groups, random.random(len(group_of))) < chance


def share_right(random, group_of, models=("tuned",)):
    scores = {name: outcomes(random, group_of, 0.7).astype(float) for name in models}
    return Mean("m", group_of, dict.fromkeys(models, np.ones(len(group_of), bool)), scores), 0.7


def loss(random, group_of):
    tokens = random.integers(1, 50, len(group_of)).astype(float)
    each = random.gamma(8, 0.125, group_of.max() + 1)[group_of] + random.gamma(8, 0.125, len(group_of))
    return Mean("evalLoss", group_of, {"tuned": np.ones(len(group_of), bool)}, {"tuned": each * tokens}, tokens), 2


def _by_class(kind, random, group_of):
    count, groups = len(SHARES), group_of.max() + 1
    expected, mistake = random.choice(count, groups, p=SHARES)[group_of], random.integers(1, count, groups)[group_of]
    given = np.where(outcomes(random, group_of, RECALLS[expected]), expected, (expected + mistake) % count)
    return kind("m", group_of, {"tuned": np.ones(len(group_of), bool)}, list("abcde"), expected, {"tuned": given})


def macro_f1(random, group_of):
    right, wrong = SHARES * RECALLS, SHARES * (1 - RECALLS)
    answered = right + (wrong.sum() - wrong) / (len(SHARES) - 1)
    return _by_class(MacroF1, random, group_of), (2 * right / (SHARES + answered)).mean()


def min_recall(random, group_of):
    return _by_class(MinRecall, random, group_of), RECALLS.min()


def coverage(kind, groups, most_rows, trials):
    random, covered = np.random.default_rng(0), 0
    for _ in range(trials):
        measure, truth = kind(random, rows_in_groups(random, groups, most_rows))
        estimate = measure.estimate("tuned")
        covered += estimate.low <= truth <= estimate.high
    return covered / trials


def false_wins(groups, most_rows, trials):
    """How often one of two equally good models is found to be clearly better."""
    random = np.random.default_rng(0)
    pairs = (
        share_right(random, rows_in_groups(random, groups, most_rows), ("tuned", "base"))[0] for _ in range(trials)
    )
    return sum(each.is_clearly_better("tuned", "base") for each in pairs) / trials
