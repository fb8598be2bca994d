import pytest

from tests.support.watched_jobs import job


def patches(api):
    return [sent["spec"] for method, _, _, sent in api.requests if method == "PATCH"]


def test_suspend_waits_for_the_checkpoint_and_resume_takes_it_back(api, command):
    def operator(method, plural, query):
        if "watch" in query:
            saved = {"phase": "Suspended", "observedGeneration": 2, "checkpoints": {"latest": {"step": 7, "uri": "u"}}}
            api.patch(plural, "job", {"status": saved})

    api.put("finetunejobs", job())
    api.on_request = operator
    assert command("suspend", "job", "--wait")[:2] == (0, "job is suspended, with a checkpoint of step 7.\n")
    assert command("suspend", "job")[0] == 0
    assert command("resume", "job")[:2] == (0, "job is resumed.\n")
    assert patches(api) == [{"suspend": True}, {"suspend": False}]


@pytest.mark.parametrize(("name", "words"), [("suspend", "nothing to suspend"), ("resume", "is not suspended")])
def test_a_failed_job_is_not_edited_since_that_would_try_it_again(api, command, name, words):
    api.put("finetunejobs", job("Failed"))
    assert words in command(name, "job")[1]
    assert patches(api) == []
