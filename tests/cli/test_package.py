"""The Python package's `wait`, against a stand-in for the API server."""

import pytest

import finetune
from tests.support.watched_jobs import job


def test_wait_returns_at_the_jobs_end_and_raises_for_a_failure(api):
    def fail_once_watched(method, plural, query):
        if "watch" in query:
            api.patch(plural, "job", {"status": {"phase": "Failed", "reason": "Crashed", "message": "It crashed."}})

    api.put("finetunejobs", job())
    api.on_request = fail_once_watched
    assert finetune.wait("job", check=False, timeout=60).phase == "Failed"
    with pytest.raises(finetune.FineTuneError, match="Crashed: It crashed"):
        finetune.wait("job", timeout=60)


def test_wait_gives_up_at_its_timeout(api):
    api.put("finetunejobs", job())
    with pytest.raises(TimeoutError):
        finetune.wait("job", timeout=0.5)
