"""A long list of runs arrives whole through a pod's log."""

import random

import pytest

from finetune_api.protocol.replies import LogLine, LogsEnd, RunList, RunSummary, encode
from finetune_api.status.reports import Result, Score
from finetune_cli.display.output import InputError
from finetune_cli.trainer import read_replies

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

    return RunList(runs=list(map(run, range(runs))))


@pytest.mark.parametrize(("runs", "metrics"), [(0, 0), (5000, 2), pytest.param(2000, 68, marks=pytest.mark.long)])
def test_the_list_fits_a_pods_log_and_is_found_among_other_lines(runs, metrics):
    reply = reply_with(runs, metrics)
    first, *rest = lines = encode(reply)
    assert sum(map(len, lines)) < KUBELETS_LOG_BYTES
    assert max(map(len, lines)) < RUNTIMES_LINE_BYTES
    assert next(read_replies(['{"level": "info"}', first, "A warning.", *rest], RunList)) == reply


def test_a_list_whose_start_is_lost_is_an_error_and_no_shorter_list():
    with pytest.raises(InputError, match="only a part of the list"):
        next(read_replies(encode(reply_with(200, 2))[1:], RunList))


def test_a_long_line_whose_start_is_lost_costs_no_later_line():
    cut, whole = (LogLine(source="rank-0", text=random.Random(seed).randbytes(50_000).hex()) for seed in range(2))
    replies = read_replies([*encode(cut)[1:], *encode(whole), *encode(LogsEnd(lines=2))], LogLine, LogsEnd)
    assert [next(replies), next(replies)] == [whole, LogsEnd(lines=2)]
