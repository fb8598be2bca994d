"""Reads all that the checks go by, as far as the user may."""

from dataclasses import dataclass

from finetune_api import KIND
from finetune_api.base import Json
from finetune_operator.backends import runners
from finetune_operator.kube.client import ApiError, Kube

_OPERATOR = "app.kubernetes.io/name=finetune-operator"
_OF_THE_CLUSTER = ("Node", "StorageClass", "DeviceClass", "ResourceSlice", "ClusterQueue")
_OF_THE_NAMESPACE = ("PersistentVolumeClaim", "ResourceQuota", "LocalQueue")


@dataclass(frozen=True)
class ClusterState:
    """What the checks read of a cluster, read once."""

    namespace: str
    served: set[str]  # of the kinds that a cluster may lack
    objects: dict[str, list[Json] | None]  # by kind; None where the user may not read them


async def read_cluster_state(kube: Kube, namespace: str) -> ClusterState:
    optional = [kind for kind, backend in runners().items() if backend.controller]
    served = {kind for kind in (KIND, *optional, "DeviceClass", "LocalQueue") if await kube.serves(kind)}
    is_older_kueue = "LocalQueue" not in served and await kube.serves("LocalQueue.v1beta1")
    objects = {}
    for kind in (*_OF_THE_CLUSTER, *_OF_THE_NAMESPACE):
        versioned = f"{kind}.v1beta1" if is_older_kueue and kind.endswith("Queue") else kind
        objects[kind] = await _list(kube, versioned, namespace if kind in _OF_THE_NAMESPACE else None)
    for kind in ("Deployment", "ConfigMap"):
        objects[kind] = await _list(kube, kind, None, labelSelector=_OPERATOR)
    try:
        found = await kube.get("Namespace", None, namespace)
        objects["Namespace"] = [found] if found else []
    except ApiError as error:
        if error.code != 403:
            raise
        objects["Namespace"] = None
    return ClusterState(namespace, served | ({"LocalQueue"} if is_older_kueue else set()), objects)


def name_of(body: Json) -> str:
    return str(body["metadata"]["name"])


async def _list(kube: Kube, kind: str, namespace: str | None, **selectors: str) -> list[Json] | None:
    try:
        return await kube.find(kind, namespace, **selectors)
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return None if error.code == 403 else []
