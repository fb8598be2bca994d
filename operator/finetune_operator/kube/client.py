"""The API server, in plain JSON: the client's typed models are slow to load and refuse fields that they do not know."""

import json
import os
import random
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import aiohttp
from aiohttp.http_exceptions import LineTooLong
from kubernetes.aio import config
from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.client.configuration import Configuration

from finetune_api import KIND
from finetune_api.base import Json
from finetune_operator.kube.resources import RESOURCES

_TIMEOUT_SECONDS = 15
_PAGE = 250
_DEEPEST_OBJECT = 10_000  # the API server stores no deeper JSON
_WATCH_SECONDS = 300
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_FROM_THE_CACHE = {"resourceVersion": "0"}


class ApiError(Exception):
    """`code` is the HTTP status, or 0 if the API server did not answer."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message


class Kube:
    """An asynchronous client of the API server. Every failure is an ApiError."""

    def __init__(self, client: ApiClient, count: Callable[[str, int], None]) -> None:
        self._client = client
        self._count = count
        # json counts each level as a call, here and in kopf, and one object that it gives up on fails a whole list.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _DEEPEST_OBJECT + 1000))

    @classmethod
    async def connect(cls, count: Callable[[str, int], None] = lambda *_: None) -> "Kube":
        """`count` gets each request's method, and its answer's code."""
        configuration = Configuration()
        configuration.connection_pool_maxsize = 0  # no limit: every watch holds a connection
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
        else:
            await config.load_kube_config(client_configuration=configuration)
        return cls(ApiClient(configuration), count)

    async def close(self) -> None:
        await self._client.close()

    async def get(self, kind: str, namespace: str | None, name: str) -> Json | None:
        return await self._unless({404}, "GET", _path(kind, namespace, name))

    async def serves(self, kind: str) -> bool:
        version, plural = RESOURCES[kind]
        found = await self._unless({404}, "GET", f"/apis/{version}")
        return found is not None and any(each["name"] == plural for each in found["resources"])

    async def find(self, kind: str, namespace: str | None, **selectors: str) -> list[Json]:
        return [item async for page in self.pages(kind, namespace, selectors) for item in page["items"]]

    async def recent_names(self, kind: str, namespace: str | None) -> set[tuple[str, str]]:
        """All namespaces and names of a kind, from the API server's cache: perhaps stale, but cheap."""
        found = await self._request("GET", _path(kind, namespace), query=_FROM_THE_CACHE, accept=_ONLY_METADATA)
        return {(item["metadata"]["namespace"], item["metadata"]["name"]) for item in found["items"] or []}

    async def pages(self, kind: str, namespace: str | None, selectors: dict[str, str]) -> AsyncIterator[Json]:
        query = selectors | {"limit": str(_PAGE)}
        while True:
            page = await self._request("GET", _path(kind, namespace), query=query)
            page["items"] = page["items"] or []
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def watch(self, kind: str, namespace: str | None, since: str, **selectors: str) -> AsyncIterator[Json]:
        """Ends after some minutes. Fails with 410 if the API server no longer knows what has changed `since`."""
        seconds = random.randint(_WATCH_SECONDS, 2 * _WATCH_SECONDS)
        query = {"watch": "1", "allowWatchBookmarks": "1", "resourceVersion": since, "timeoutSeconds": str(seconds)}
        # Most kinds get a bookmark each minute, so a longer silence may be a dead connection.
        timeout = aiohttp.ClientTimeout(total=seconds + _TIMEOUT_SECONDS, connect=_TIMEOUT_SECONDS, sock_read=90)
        with self._translating_errors("GET"):
            response = await self._send("GET", _path(kind, namespace), timeout, query=query | selectors)
            with closing(response.response), suppress(aiohttp.SocketTimeoutError):
                if response.status >= 300:
                    _parse(response.status, await response.read())
                async for line in response.response.content:
                    event = _parse(200, line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"].get("code", 500), event["object"].get("message", ""))
                    yield event

    async def create(self, body: Json, **query: str) -> Json | None:
        """The created object, or None if it exists. A misspelt field is an error, and is not just dropped."""
        path = _path(body["kind"], body["metadata"]["namespace"])
        return await self._unless({409}, "POST", path, query={"fieldValidation": "Strict"} | query, body=body)

    async def dry_run(self, body: Json) -> Json | None:
        """The object as admission would leave it, or None if it exists. Nothing is stored."""
        return await self.create(body, dryRun="All")

    async def replace(self, body: Json) -> Json | None:
        """The stored object, or None if it has changed since `body` was read."""
        path = _path(body["kind"], body["metadata"]["namespace"], body["metadata"]["name"])
        return await self._unless({409}, "PUT", path, body=body)

    async def patch(self, kind: str, namespace: str, name: str, changes: Json) -> None:
        await self._unless({404}, "PATCH", _path(kind, namespace, name), body=changes, content="merge-patch+json")

    async def delete(
        self, kind: str, namespace: str, name: str, preconditions: dict[str, str], grace_seconds: int | None = None
    ) -> None:
        """Does nothing if the object is gone, or is no longer the one that `preconditions` describe."""
        options: Json = {"preconditions": preconditions, "propagationPolicy": "Background"}
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        await self._unless({404, 409}, "DELETE", _path(kind, namespace, name), body=options)

    async def write_status(self, namespace: str, name: str, resource_version: str, status: Json) -> Json:
        """Fails with 409 if the job has changed since `resource_version`."""
        operations = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]
        path = f"{_path(KIND, namespace, name)}/status"
        return await self._request("PATCH", path, body=operations, content="json-patch+json")

    async def _unless(self, harmless_codes: set[int], method: str, path: str, **options: Any) -> Json | None:
        try:
            return await self._request(method, path, **options)
        except ApiError as error:
            if error.code not in harmless_codes:
                raise
            return None

    async def _request(self, method: str, path: str, **options: Any) -> Json:
        with self._translating_errors(method):
            response = await self._send(method, path, aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS), **options)
            return _parse(response.status, await response.read())

    async def _send(
        self,
        method: str,
        path: str,
        timeout: aiohttp.ClientTimeout,
        *,
        query: dict[str, str] | None = None,
        body: object = None,
        content: str = "json",
        accept: str = "application/json",
    ) -> Any:
        _, url, headers, *_ = await self._client.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Accept": accept, "Content-Type": f"application/{content}"},
            auth_settings=["BearerToken"],
        )
        response = await self._client.call_api(method, url, headers, body, _request_timeout=timeout)
        self._count(method, response.status)
        return response

    @contextmanager
    def _translating_errors(self, method: str) -> Iterator[None]:
        try:
            yield
        except LineTooLong as error:  # a list has no such limit
            raise ApiError(410, "an object is too large for a watch") from error
        except (aiohttp.ClientError, TimeoutError, OSError) as error:
            self._count(method, 0)
            raise ApiError(0, f"the API server did not answer: {error!r}") from error


def _parse(code: int, text: bytes) -> Json:
    try:
        answer: Json = json.loads(text)
    except ValueError:  # a proxy's error page, or the API server's own for a group that it does not serve
        raise ApiError(code if code == 404 else max(code, 500), text[:200].decode(errors="replace")) from None
    if code >= 300:
        raise ApiError(code, answer.get("message", ""))
    return answer


def _path(kind: str, namespace: str | None, name: str | None = None) -> str:
    version, plural = RESOURCES[kind]
    parts = ["/api" if version == "v1" else "/apis", version, namespace and f"namespaces/{namespace}", plural, name]
    return "/".join(part for part in parts if part)
