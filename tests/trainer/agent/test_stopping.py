"""A process that is stopped while it asks a server."""

import os
import time

import pytest

from finetune_trainer.agent.logs import Logs
from finetune_trainer.agent.supervisor import Supervisor
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.runtime.redaction import SecretFilter
from tests.support.chat_stand_in import chat_server, hanging, running

PROGRAM = """
import sys
from finetune_trainer.process.child import run_as_child
from finetune_trainer.scoring.chat_client import ChatClient, ChatServer
def work(channel):
    server = ChatServer(sys.argv[1], "big", "", reply_seconds=600, pauses=[600], at_once=4)
    chats = {str(each): {"messages": [{"role": "user", "content": str(each)}]} for each in range(20)}
    ChatClient(server, lambda key, _: (channel.folder / f"{key}.taken").touch()).ask(chats, most_refused=0)
run_as_child("prepare", work)
"""


@pytest.fixture
def stopped_at_four_requests(tmp_path, job_file):
    def run(reply):
        (tmp_path / "stall-seconds").write_text("600")
        channel = AgentChannel(tmp_path, tmp_path, os.getpid())
        supervisor = Supervisor(job_file(), channel, Logs(channel, SecretFilter({})), 0)

        def answer(_):
            if len(server.requests) >= 4:
                supervisor.stop_requests = 1
            while not channel.should_stop():
                time.sleep(0.05)
            time.sleep(0.5)
            return reply

        with running(chat_server(answer)) as server:
            outcome = supervisor.run("prepare", ["-c", PROGRAM, server.uri])
        assert (outcome.kind, len(server.requests)) == ("Stopped", 4)
        return sorted(each.stem for each in tmp_path.glob("*.taken"))

    return run


def test_the_replies_under_way_are_taken_and_no_more_are_asked_for(stopped_at_four_requests):
    assert stopped_at_four_requests("Yes.") == ["0", "1", "2", "3"]


@pytest.mark.parametrize("code", [503, 429, 401])
def test_a_failed_request_is_neither_tried_again_nor_a_failure(stopped_at_four_requests, code):
    assert stopped_at_four_requests(code) == []


def test_the_wait_for_a_reply_ends(stopped_at_four_requests, monkeypatch):
    monkeypatch.setattr("finetune_trainer.agent.supervisor._LAST_REPLIES_SECONDS", 1)
    assert stopped_at_four_requests(hanging) == []
