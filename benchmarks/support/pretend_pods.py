"""Pod objects that no node runs, whose status says that they prepared and now train, and the agents behind them."""

import asyncio
import resource
import time

from aiohttp import web

from finetune_api.protocol import labels
from finetune_api.protocol.job_file import AGENT_PORT
from finetune_api.status.reports import AgentState, Progress, Report
from finetune_api.times import timestamp
from finetune_operator.kube.client import Kube
from tests.operator.model_cluster import PREPARED


class PretendPods:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube = kube
        self._namespace = namespace
        self._holders: dict[str, str] = {}  # by the pod's address
        self._names: dict[tuple[str, str], str] = {}  # by job and role
        self._runner = web.ServerRunner(web.Server(self._answer, access_log=None))
        self._began = time.time()

    async def __aenter__(self) -> "PretendPods":
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        await self._runner.setup()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    def note(self, pod: dict) -> None:
        theirs = pod["metadata"]["labels"]
        self._names[theirs[labels.JOB], theirs[labels.ROLE]] = pod["metadata"]["name"]

    async def train(self, job: str, uid: str) -> None:
        ended = {"terminated": {"exitCode": 0, "message": PREPARED.model_dump_json()}}
        await self._set_status(job, "prepare", ended, phase="Succeeded")
        address = f"127.1.{len(self._holders) // 250}.{len(self._holders) % 250 + 1}"
        self._holders[address] = f"{uid}.1-1"
        await web.TCPSite(self._runner, address, AGENT_PORT).start()
        await self._set_status(job, "train", {"running": {}}, phase="Running", podIP=address)

    async def _set_status(self, job: str, role: str, state: dict, **fields: str) -> None:
        while not (name := self._names.get((job, role))):
            await asyncio.sleep(0.2)
        container = {"name": labels.CONTAINER, "state": state, "image": "none", "imageID": ""}
        status = {"status": {"containerStatuses": [container], **fields}}
        await self._kube.patch("Pod", self._namespace, f"{name}/status", status)

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        """A step a second, so that every answer is news."""
        now, holder = time.time(), self._holders[request.transport.get_extra_info("sockname")[0]]
        progress = Progress(step=int(now - self._began), total_steps=10**6, percent=0, update_time=timestamp(now))
        return web.json_response(AgentState(holder=holder, report=Report(progress=progress)).to_json())
