"""Asks the other pods' agents how they stand, and waits for them before the ranks start."""

import logging
import socket
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path
from urllib.error import URLError

from pydantic import ValidationError

from finetune_api.protocol.job_file import AGENT_PORT, STARTED_FILE, JobFile
from finetune_api.reasons import JobError, Reason, gist
from finetune_api.status.reports import MAX_REPORT_BYTES, AgentState

logger = logging.getLogger(__name__)

_REACH_SECONDS = 120  # outlasts a resolver's memory of a name that did not exist yet
_LONGEST_START_SECONDS = 3600  # for an operator that never says that all pods run


def ask_peers(hosts: list[str], holder: str) -> list[AgentState | None]:
    """None for a pod that does not answer as a part of this attempt."""
    return [answer if isinstance(answer, AgentState) else None for answer in _answers(hosts, holder)]


def wait_for_peers(
    job: JobFile, hosts: list[str], config: Path, stall_seconds: Callable[[], int], is_stopped: Callable[[], bool]
) -> bool:
    """Returns False if it was stopped first. The clock starts once every pod runs; until then the operator's counts."""
    clock_starts = time.monotonic() + max(_LONGEST_START_SECONDS, job.spec.start_deadline_seconds or 0)
    if hosts:
        logger.info(f"Waiting for {_names(hosts)} to answer.")
    while hosts and not is_stopped():
        answers = zip(hosts, _answers(hosts, str(job.holder)), strict=True)
        errors = {host: answer for host, answer in answers if isinstance(answer, Exception)}
        if (config / STARTED_FILE).exists():
            clock_starts = min(clock_starts, time.monotonic())
        for host, error in errors.items():
            # A pod that refuses can be reached, and its agent may still be waiting for the store.
            is_reached = isinstance(error, ConnectionRefusedError)
            limit = stall_seconds() if is_reached else min(stall_seconds(), _REACH_SECONDS)
            if time.monotonic() - clock_starts >= limit:
                raise JobError(Reason.PEER_UNREACHABLE, _describe(host, error, limit, others=len(errors) - 1))
        if hosts := list(errors):
            time.sleep(0.5)
    return not hosts


def _answers(hosts: list[str], holder: str) -> list[AgentState | Exception]:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(host: str) -> AgentState | Exception:
        try:
            with direct.open(f"http://{host}:{AGENT_PORT}/progress", timeout=3) as response:
                state = AgentState.model_validate_json(response.read(MAX_REPORT_BYTES))
        except URLError as error:
            return error.reason if isinstance(error.reason, OSError) else error
        except (OSError, HTTPException) as error:
            return error
        except ValidationError:
            return ValueError("another program answers there")
        return state if state.holder == holder else ValueError("another attempt's pod answers there")

    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(ask, hosts))


def _names(hosts: list[str]) -> str:
    return f"pod {hosts[0].partition('.')[0]}" if len(hosts) == 1 else f"{len(hosts)} other pods"


def _describe(host: str, error: Exception, seconds: int, *, others: int) -> str:
    cure = "Let the job's pods reach each other on every port: check NetworkPolicies, firewalls and security groups."
    if isinstance(error, socket.gaierror):
        cure = "Let the pods reach the cluster's DNS: check NetworkPolicies, and dnsPolicy in podTemplate."
    also = f", and {others} more could not either" if others else ""
    return f"All pods run, but {host}:{AGENT_PORT} could not be reached in {seconds} s ({gist(error)}){also}. {cure}"
