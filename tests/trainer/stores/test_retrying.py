import time

import pytest

from finetune_api.reasons import JobError
from finetune_trainer.stores.errors import FailingError, RefusedError
from finetune_trainer.stores.retrying import RetryingStore


class FailingStore:
    """Its first request takes an hour, and every request fails."""

    def __init__(self, error):
        self.error, self.now, self.pauses = error, 0, []

    def read(self, name):
        self.now = max(self.now, 3600)
        raise self.error

    def sleep(self, seconds):
        self.pauses.append(seconds)
        self.now += seconds


@pytest.mark.parametrize(
    ("error", "patience_seconds", "pauses", "words"),
    [
        (FailingError("503"), 30, [1, 2, 4, 8, 10, 10], "answers with an error"),
        (ConnectionError("https://host/file?signature=private"), 3, [1, 2], "does not answer"),
        (FailingError("503"), 0, [], "answers with an error"),
        (RefusedError("403"), 30, [], "Set secrets.gcs"),
    ],
)
def test_patience_counts_from_the_first_failure_that_may_pass(monkeypatch, error, patience_seconds, pauses, words):
    store = FailingStore(error)
    monkeypatch.setattr(time, "monotonic", lambda: store.now)
    monkeypatch.setattr(time, "sleep", store.sleep)
    with pytest.raises(JobError, match=words) as failure:
        RetryingStore(lambda: store, "output.uri", "gs://bucket", patience_seconds).read("file")
    assert store.pauses == pauses
    assert failure.value.__context__ is None and "private" not in failure.value.message
