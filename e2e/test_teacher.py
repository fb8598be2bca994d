"""A teacher outside the cluster answers a job's rows, through an eviction and an outage."""

import os
import random
import threading
import time

import pytest

from e2e.support.kubectl import eventually
from tests.support.chat_stand_in import chat_server, running
from tests.support.tiny_model import WORDS, write_jsonl

pytestmark = pytest.mark.long

KEY = "sk-teachers-key-0451"


def test_no_answer_is_paid_for_twice(project):
    if "CLUSTER_HOST" not in os.environ:
        pytest.skip("only the native cluster's pods reach this machine")
    choose, paid, may_answer, evicted = random.Random(0), [], threading.Semaphore(40), threading.Event()
    prompt_replies = threading.Semaphore(20)
    write_jsonl(project.disk / "prompts.jsonl", [{"prompt": " ".join(choose.sample(WORDS, 8))} for _ in range(60)])
    project.kubectl("create", "secret", "generic", "llm", f"--from-literal=token={KEY}")

    def answer(prompt):
        if not may_answer.acquire(blocking=False):
            return 503
        paid.append(prompt)
        if not prompt_replies.acquire(blocking=False):
            evicted.wait(300)
        return prompt.split()[-1]

    with running(chat_server(answer, KEY, address=os.environ["CLUSTER_HOST"])) as server:
        job = project.start(
            "taught",
            dataset={
                "uri": "pvc://disk/prompts.jsonl",
                "teacher": {"uri": server.uri, "model": "big", "secret": {"name": "llm"}},
                "eval": {"rows": 12},
            },
            evaluation={"scorers": [{"type": "exactMatch"}], "gate": []},
        )
        status = job.wait(lambda now: now.get("teacher", {}).get("answers") == 20)
        assert status["display"]["progress"] == "teacher 20/60"
        project.evict(job.pods("prepare")[0]["metadata"]["name"])
        time.sleep(5)  # so the requests that are under way outlast the signal
        evicted.set()
        eventually(lambda: job.status().get("lastFailure", {}).get("reason") == "TeacherUnavailable", 300, job.describe)
        assert job.status()["run"]["attempt"] == 0
        may_answer.release(20)
        status = job.reaches("Succeeded")
    assert len(paid) == len(set(paid)) == status["teacher"]["answers"] == 60
    assert (status["teacher"]["completionTokens"], status["result"]["scores"][0]["teacher"]) == (180, 1)
    files = (each for each in (project.disk / "runs").rglob("*") if each.is_file())
    assert not any(KEY.encode() in each.read_bytes() for each in files)
