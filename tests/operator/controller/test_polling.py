import asyncio
import itertools
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import aiohttp
import pytest

from finetune_api.status.reports import AgentState
from finetune_operator.controller import polling
from finetune_operator.controller.cache import Cache, Entry
from finetune_operator.controller.polling import read_agent
from finetune_operator.controller.queue import WorkQueue


@pytest.mark.parametrize(
    ("body", "taken"),
    [
        (b'{"holder": "u-1", "fromANewerTrainer": 1}', True),
        (b'{"holder": "u-1"' + b" " * 70000 + b"}", False),
        (b'{"holder": "u", "report": {"progress": {"step": 1, "totalSteps": 2, "percent": 50, "loss": NaN}}}', False),
        (b"<html>", False),
    ],
    ids=["whole", "huge", "nan", "html"],
)
def test_a_pods_answer_is_bounded_and_validated(body, taken):
    class Pod(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    async def poll(port):
        async with aiohttp.ClientSession() as session:
            return await read_agent(session, "127.0.0.1", port)

    with HTTPServer(("127.0.0.1", 0), Pod) as server:
        threading.Thread(target=server.handle_request).start()
        assert (asyncio.run(poll(server.server_port)) is not None) == taken


@pytest.mark.parametrize(("fresh_seconds", "written"), [(60, "answer-1"), (-1, "answer-2")], ids=["fresh", "old"])
def test_an_answer_that_grew_old_in_the_queue_is_asked_for_again_once(monkeypatch, fresh_seconds, written):
    cache, key, answers = Cache(), ("namespace", "job"), itertools.count(1)

    async def answer(*_):
        return AgentState(holder=f"answer-{next(answers)}")

    async def scenario():
        queue = WorkQueue()
        poller = polling.Poller(cache, queue, None)
        rounds = asyncio.create_task(poller.run())
        while not queue.depth:
            await asyncio.sleep(0)
        rounds.cancel()
        await poller.refresh_if_stale(key)
        await poller.refresh_if_stale(key)

    monkeypatch.setattr(polling, "_FRESH_SECONDS", fresh_seconds)
    monkeypatch.setattr(polling, "_first_pod_address", lambda entry: "127.0.0.1")
    monkeypatch.setattr(polling, "read_agent", answer)
    cache[key] = Entry()
    asyncio.run(scenario())
    assert cache[key].agent.holder == written
