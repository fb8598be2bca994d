"""A long list of runs arrives whole through a pod's log."""

import random

import pytest

from finetune_api.protocol.run_commands import Reply, RunSummary, lines_of, reply_in
from finetune_api.status.reports import Result, Score

KUBELETS_LOG_BYTES = 10 * 2**20
RUNTIMES_LINE_BYTES = 16 * 2**10


def reply_with(runs, metrics):
    choose = random.Random(0)

    def run(number):
        shares = {f"json/fields/key-{each}": choose.randrange(257) / 256 for each in range(metrics)}
        scores = [
            Score(metric=name, tuned=each, base=choose.random(), low=each / 3, high=each**0.5, rows=256)
            for name, each in shares.items()
        ]
        result = Result(steps=100, train_loss=choose.random(), scores=scores)
        settings = {f"training.setting{each}": choose.random() for each in range(40)}
        name = f"run-{number}"
        return RunSummary(name=name, uri=name, created="2026", settings=settings, scores=shares, result=result)

    return Reply(runs=list(map(run, range(runs))))


@pytest.mark.parametrize(("runs", "metrics"), [(0, 0), (5000, 2), pytest.param(2000, 68, marks=pytest.mark.long)])
def test_the_list_fits_a_pods_log_and_is_found_among_other_lines(runs, metrics):
    reply = reply_with(runs, metrics)
    first, *rest = lines = lines_of(reply)
    assert sum(map(len, lines)) < KUBELETS_LOG_BYTES
    assert max(map(len, lines)) < RUNTIMES_LINE_BYTES
    assert reply_in(['{"level": "info"}', first, "A warning.", *rest]) == reply


def test_a_list_whose_start_is_lost_is_an_error_and_no_shorter_list():
    assert "only a part of the list" in reply_in(lines_of(reply_with(200, 2))[1:]).error
