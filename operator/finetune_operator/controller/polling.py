"""Asks each running job's first pod how its work stands."""

import asyncio

import aiohttp
from pydantic import ValidationError

from finetune_api.job_file import AGENT_PORT
from finetune_api.reports import MAX_REPORT_BYTES, AgentState
from finetune_operator.controller.cache import Cache, Entry, Key
from finetune_operator.controller.queue import WorkQueue

_INTERVAL_SECONDS = 3


async def poll_forever(cache: Cache, queue: WorkQueue) -> None:
    timeout = aiohttp.ClientTimeout(total=_INTERVAL_SECONDS)
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with aiohttp.ClientSession(timeout=timeout, connector=connector, auto_decompress=False) as session:

        async def poll(key: Key, entry: Entry, address: str) -> None:
            if (state := await read_agent(session, address, AGENT_PORT)) and state != entry.agent:
                entry.agent = state
                queue.add(key)

        while True:
            polls = [poll(key, entry, address) for key, entry in cache.items() if (address := _first_pod(entry))]
            await asyncio.gather(asyncio.sleep(_INTERVAL_SECONDS), *polls)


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
    ledger = entry.job and entry.job.status.ledger
    if not ledger or not ledger.workload:
        entry.agent = None
        return None
    pods = (pod for pod in entry.pods.values() if pod.workload == ledger.workload.name and not pod.gone)
    return next((pod.address for pod in pods if pod.index == 0 and pod.running), None)
