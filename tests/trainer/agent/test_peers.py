"""The wait for the other pods has an end, and a cause."""

import socket
from types import SimpleNamespace

import pytest

from finetune_api.protocol.job_file import STARTED_FILE
from finetune_api.reasons import JobError
from finetune_api.status.reports import AgentState
from finetune_trainer.agent import peers
from finetune_trainer.agent.server import serve

JOB = SimpleNamespace(holder="ours", spec=SimpleNamespace(start_deadline_seconds=None))


@pytest.fixture
def clock(monkeypatch):
    """Each pause takes ten seconds of it."""
    clock = SimpleNamespace(now=0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda _: setattr(clock, "now", clock.now + 10)
    monkeypatch.setattr(peers, "time", clock)
    return clock


def wait(config, host="job-a1-1.job-a1"):
    return peers.wait_for_peers(JOB, [host], config, lambda: 900, lambda: False)


@pytest.mark.parametrize(
    ("error", "all_run", "seconds", "cure"),
    [
        (TimeoutError("timed out"), True, 120, "firewalls"),
        (socket.gaierror(-2, "Name or service not known"), True, 120, "dnsPolicy"),
        (ConnectionRefusedError(111, "Connection refused"), True, 900, "firewalls"),
        (TimeoutError("timed out"), False, 3720, "firewalls"),
    ],
)
def test_a_peer_that_never_answers_is_named(tmp_path, monkeypatch, clock, error, all_run, seconds, cure):
    monkeypatch.setattr(peers, "_answers", lambda hosts, holder: [error])
    if all_run:
        (tmp_path / STARTED_FILE).touch()
    with pytest.raises(JobError, match=f"job-a1-1.job-a1:8790 could not be reached .*{cure}") as raised:
        wait(tmp_path)
    assert (raised.value.reason, clock.now) == ("PeerUnreachable", seconds)
    assert str(error) in raised.value.message


def test_only_a_pod_of_the_same_attempt_counts_and_a_taken_port_is_named(tmp_path, monkeypatch, clock):
    state = AgentState(holder="theirs")
    server = serve(0, lambda: state)
    monkeypatch.setattr(peers, "AGENT_PORT", server.server_port)
    (tmp_path / STARTED_FILE).touch()
    with pytest.raises(JobError, match="another attempt's pod answers there"):
        wait(tmp_path, "127.0.0.1")
    state.holder = "ours"
    assert wait(tmp_path, "127.0.0.1")
    with pytest.raises(JobError, match=f"Port {server.server_port} is taken"):
        serve(server.server_port, lambda: state)
    server.shutdown()
