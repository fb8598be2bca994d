"""Asks each running job's first pod how its work stands."""

import asyncio

import aiohttp
from pydantic import ValidationError

from finetune_api.job_file import AGENT_PORT
from finetune_api.reports import MAX_REPORT_BYTES, AgentState
from finetune_operator.controller.cache import Cache, Entry, Key
from finetune_operator.controller.queue import WorkQueue

_SHORTEST_ROUND_SECONDS = 3
_JOBS_A_SECOND = 50  # each answer may be a write to the API server


async def poll_forever(cache: Cache, queue: WorkQueue) -> None:
    timeout, clock = aiohttp.ClientTimeout(total=_SHORTEST_ROUND_SECONDS), asyncio.get_running_loop().time
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with (
        aiohttp.ClientSession(timeout=timeout, connector=connector, auto_decompress=False) as session,
        asyncio.TaskGroup() as polls,
    ):

        async def poll(key: Key, entry: Entry) -> None:
            address = _first_pod(entry)
            if address and (state := await read_agent(session, address, AGENT_PORT)) and state != entry.agent:
                entry.agent = state
                queue.add(key)

        while True:
            running, began = [(key, entry) for key, entry in cache.items() if _first_pod(entry)], clock()
            seconds = max(_SHORTEST_ROUND_SECONDS, len(running) / _JOBS_A_SECOND)
            for number, (key, entry) in enumerate(running):
                await asyncio.sleep(began + seconds * number / len(running) - clock())
                polls.create_task(poll(key, entry))
            await asyncio.sleep(began + seconds - clock())


async def read_agent(session: aiohttp.ClientSession, address: str, port: int) -> AgentState | None:
    host = f"[{address}]" if ":" in address else address
    try:
        async with session.get(f"http://{host}:{port}/progress", allow_redirects=False) as response:
            if response.content_length is None or response.content_length > MAX_REPORT_BYTES:
                return None
            return AgentState.model_validate_json(await response.read())
    except (aiohttp.ClientError, TimeoutError, OSError, ValidationError):
        return None


def _first_pod(entry: Entry) -> str | None:
    if not (workload := entry.job and entry.job.workload):
        entry.agent = None
        return None
    for pod in entry.pods.values():
        if pod.running and pod.index == 0 and pod.workload == workload and not pod.gone:
            return pod.address
    return None
