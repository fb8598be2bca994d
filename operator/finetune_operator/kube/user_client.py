"""The API server as the command uses it: with a person's credentials, for hours, and with pods' logs."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import closing, suppress
from typing import Any

import aiohttp
from kubernetes.aio.client.api_client import ApiClient

from finetune_api.base import Json
from finetune_operator.kube.client import ApiError, Kube
from finetune_operator.kube.kubeconfig import Login, LoginError

_RETRY_SECONDS = 2
_SERVER_START_SECONDS = 30
_LONGEST_LINE = 2**23


def is_transient(error: ApiError) -> bool:
    return error.code in (0, 410, 429) or error.code >= 500


class UserKube(Kube):
    """The command's client, which logs in again when credentials run out, and waits out an API server's restart."""

    def __init__(self, login: Login) -> None:
        self._login = login
        super().__init__(self._new_client(), self._note_answer)
        self._retired: list[ApiClient] = []
        self._starting_until = 0.0

    @property
    def server(self) -> str:
        return str(self._client.configuration.host)

    async def close(self) -> None:
        for client in (*self._retired, self._client):
            await client.close()

    async def follow(
        self, kind: str, namespace: str, on_outage: Callable[[ApiError], None] = lambda _: None, **selectors: str
    ) -> AsyncGenerator[list[Json], None]:
        """All that match, now and after each change. Once it has begun, it waits out an API server that is away."""
        has_begun = False
        while True:
            try:
                pages = [page async for page in self.pages(kind, namespace, selectors)]
                objects = {item["metadata"]["uid"]: item for page in pages for item in page["items"]}
                has_begun = True
                yield list(objects.values())
                async for event in self.watch(kind, namespace, pages[-1]["metadata"]["resourceVersion"], **selectors):
                    if event["type"] == "BOOKMARK":
                        continue
                    objects[uid := event["object"]["metadata"]["uid"]] = event["object"]
                    if event["type"] == "DELETED":
                        del objects[uid]
                    yield list(objects.values())
            except ApiError as error:
                if not (has_begun and is_transient(error)):
                    raise
                if error.code != 410:
                    on_outage(error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def log(self, namespace: str, pod: str, container: str, **query: str) -> AsyncGenerator[str, None]:
        path, timeout = f"/api/v1/namespaces/{namespace}/pods/{pod}/log", aiohttp.ClientTimeout(connect=15)
        with self._translating_errors("GET"):
            answer = await self._send("GET", path, timeout, query=query | {"container": container}, accept="*/*")
            with closing(answer.response):
                if answer.status >= 300:
                    message = (await answer.read())[:2000].decode(errors="replace")
                    with suppress(ValueError, LookupError, TypeError):
                        message = json.loads(message)["message"]
                    raise ApiError(answer.status, message)
                rest = b""
                async for chunk in answer.response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    rest = rest[:_LONGEST_LINE]
                    for line in lines:
                        yield line.decode(errors="replace")
                if rest:
                    yield rest.decode(errors="replace")

    async def _send(self, method: str, path: str, timeout: aiohttp.ClientTimeout, **options: Any) -> Any:
        """A plugin's token or certificate may run out without notice, so a 401 is answered by logging in again."""
        used = self._client
        answer = await super()._send(method, path, timeout, **options)
        if answer.status == 403 and time.monotonic() < self._starting_until:
            answer.response.close()
            raise ApiError(503, "the API server has just started, and does not know yet who may do what")
        if answer.status != 401:
            return answer
        answer.response.close()
        if self._client is used:
            self._client = self._new_client()
            self._retired.append(used)  # streams that it has opened go on
        return await super()._send(method, path, timeout, **options)

    def _note_answer(self, _: str, code: int) -> None:
        if code == 0:
            self._starting_until = time.monotonic() + _SERVER_START_SECONDS

    def _new_client(self) -> ApiClient:
        try:
            return ApiClient(self._login.configuration())
        except OSError as error:
            raise LoginError(f"The kubeconfig's certificates cannot be used: {error}. Fetch it again.") from error
