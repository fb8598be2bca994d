"""Asks each running job's first pod how its work stands."""

import asyncio
import time

import aiohttp
from pydantic import ValidationError

from finetune_api.protocol.job_file import AGENT_PORT
from finetune_api.status.reports import MAX_REPORT_BYTES, AgentState
from finetune_operator.controller.cache import Cache, Entry, Key
from finetune_operator.controller.queue import WorkQueue

_SHORTEST_ROUND_SECONDS = 3
_FRESH_SECONDS = 3
_JOBS_A_SECOND = 50  # each answer may be a write to the API server


class Poller:
    def __init__(self, cache: Cache, queue: WorkQueue, session: aiohttp.ClientSession) -> None:
        self._cache = cache
        self._queue = queue
        self._session = session
        self._changed_at: dict[Key, float] = {}  # of the jobs whose answer waits in the queue

    async def run(self) -> None:
        async with asyncio.TaskGroup() as polls:
            while True:
                running, began = (
                    [key for key, entry in self._cache.items() if _first_pod_address(entry)],
                    time.monotonic(),
                )
                seconds = max(_SHORTEST_ROUND_SECONDS, len(running) / _JOBS_A_SECOND)
                for number, key in enumerate(running):
                    await asyncio.sleep(began + seconds * number / len(running) - time.monotonic())
                    polls.create_task(self._poll(key))
                await asyncio.sleep(began + seconds - time.monotonic())

    async def refresh_if_stale(self, key: Key) -> None:
        """Polls again before a pass, if the last answer has grown old while the job waited in the queue."""
        since = self._changed_at.pop(key, None)
        if since is not None and time.monotonic() - since > _FRESH_SECONDS:
            await self._fetch_changed_state(self._cache[key])

    async def _poll(self, key: Key) -> None:
        if await self._fetch_changed_state(self._cache[key]):
            self._changed_at[key] = time.monotonic()
            self._queue.add(key)

    async def _fetch_changed_state(self, entry: Entry) -> bool:
        address = _first_pod_address(entry)
        if address and (state := await read_agent(self._session, address, AGENT_PORT)) and state != entry.agent:
            entry.agent = state
            return True
        return False


def agent_session() -> aiohttp.ClientSession:
    timeout = aiohttp.ClientTimeout(total=_SHORTEST_ROUND_SECONDS)
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    return aiohttp.ClientSession(timeout=timeout, connector=connector, auto_decompress=False)


async def read_agent(session: aiohttp.ClientSession, address: str, port: int) -> AgentState | None:
    host = f"[{address}]" if ":" in address else address
    try:
        async with session.get(f"http://{host}:{port}/progress", allow_redirects=False) as response:
            if response.content_length is None or response.content_length > MAX_REPORT_BYTES:
                return None
            return AgentState.model_validate_json(await response.read())
    except (aiohttp.ClientError, TimeoutError, OSError, ValidationError):
        return None


def _first_pod_address(entry: Entry) -> str | None:
    if not (workload := entry.job and entry.job.workload):
        entry.agent = None
        return None
    for pod in entry.pods.values():
        if pod.running and pod.index == 0 and pod.workload == workload and not pod.gone:
            return pod.address
    return None
