"""The API server, in plain JSON: the client's typed models are slow to load and refuse fields that they do not know."""

import json
import os
from typing import Any

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.client.configuration import Configuration

from finetune_api import API_VERSION, KIND, PLURAL
from finetune_api.base import Json

_TIMEOUT_SECONDS = 15
_PAGE = 500
RESOURCES = {
    KIND: (API_VERSION, PLURAL),
    "StatefulSet": ("apps/v1", "statefulsets"),
    "Job": ("batch/v1", "jobs"),
    "Service": ("v1", "services"),
    "ConfigMap": ("v1", "configmaps"),
    "Pod": ("v1", "pods"),
    "PersistentVolumeClaim": ("v1", "persistentvolumeclaims"),
    "Event": ("v1", "events"),
    "Node": ("v1", "nodes"),
}


class ApiError(Exception):
    """`code` is the HTTP status, or 0 if the API server did not answer."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message


class Kube:
    def __init__(self, client: ApiClient) -> None:
        self._client = client

    @classmethod
    async def connect(cls) -> "Kube":
        configuration = Configuration()
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
        else:
            await config.load_kube_config(client_configuration=configuration)
        return cls(ApiClient(configuration))

    async def close(self) -> None:
        await self._client.close()

    async def get(self, kind: str, namespace: str | None, name: str) -> Json | None:
        return await self._unless(404, "GET", _path(kind, namespace, name))

    async def find(self, kind: str, namespace: str | None, **selectors: str) -> list[Json]:
        query = selectors | {"limit": str(_PAGE)}
        items: list[Json] = []
        while True:
            page = await self._request("GET", _path(kind, namespace), query=query)
            items += page["items"]
            if not (token := page["metadata"].get("continue")):
                return items
            query["continue"] = token

    async def create(self, body: Json) -> None:
        """Creating it again is no error. A misspelt field is, where by default it would only be dropped."""
        path = _path(body["kind"], body["metadata"]["namespace"])
        await self._unless(409, "POST", path, query={"fieldValidation": "Strict"}, body=body)

    async def patch(self, kind: str, namespace: str, name: str, changes: Json) -> None:
        await self._unless(404, "PATCH", _path(kind, namespace, name), body=changes, content="merge-patch+json")

    async def delete(
        self, kind: str, namespace: str, name: str, preconditions: dict[str, str], grace_seconds: int | None = None
    ) -> None:
        """Does nothing if the object is gone, or is no longer the one that `preconditions` describe."""
        options: Json = {"preconditions": preconditions, "propagationPolicy": "Background"}
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        try:
            await self._request("DELETE", _path(kind, namespace, name), body=options)
        except ApiError as error:
            if error.code not in (404, 409):
                raise

    async def write_status(self, namespace: str, name: str, resource_version: str, status: Json) -> Json:
        """Fails with 409 if the job has changed since `resource_version`."""
        operations = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]
        path = f"{_path(KIND, namespace, name)}/status"
        return await self._request("PATCH", path, body=operations, content="json-patch+json")

    async def _unless(self, harmless_code: int, method: str, path: str, **options: Any) -> Json | None:
        try:
            return await self._request(method, path, **options)
        except ApiError as error:
            if error.code != harmless_code:
                raise
            return None

    async def _request(
        self, method: str, path: str, *, query: dict[str, str] | None = None, body: object = None, content: str = "json"
    ) -> Json:
        request = await self._client.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Accept": "application/json", "Content-Type": f"application/{content}"},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            timeout = aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS)
            response = await self._client.call_api(*request, _request_timeout=timeout)
            text = await response.read()
        except (aiohttp.ClientError, TimeoutError, OSError) as error:
            raise ApiError(0, f"the API server did not answer: {error!r}") from error
        try:
            answer: Json = json.loads(text)
        except ValueError:  # a proxy's error page
            raise ApiError(max(response.status, 500), text[:200].decode(errors="replace")) from None
        if response.status >= 300:
            raise ApiError(response.status, answer.get("message", ""))
        return answer


def _path(kind: str, namespace: str | None, name: str | None = None) -> str:
    version, plural = RESOURCES[kind]
    parts = ["/api" if version == "v1" else "/apis", version, namespace and f"namespaces/{namespace}", plural, name]
    return "/".join(part for part in parts if part)
