"""kopf's handlers. They only fill the cache and the queue, so kopf writes nothing to any object."""

from functools import partial
from typing import Any

import kopf

from finetune_api import KIND, labels
from finetune_operator.controller.cache import Cache
from finetune_operator.controller.observe import CHILD_KINDS
from finetune_operator.controller.queue import WorkQueue
from finetune_operator.job import read_job
from finetune_operator.kube.client import RESOURCES
from finetune_operator.lifecycle.observation import read_child
from finetune_operator.lifecycle.pods import read_pod


def watch_everything(cache: Cache, queue: WorkQueue) -> tuple[kopf.OperatorRegistry, kopf.OperatorSettings]:
    registry, settings = kopf.OperatorRegistry(), kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.watching.server_timeout = 240
    settings.watching.client_timeout = 270
    settings.watching.connect_timeout = 10
    settings.watching.chunk_size = 500
    settings.networking.error_backoffs = (1, 2, *[3] * 200)  # ride out the API server's absence, and return quickly

    @kopf.on.login(registry=registry)
    def log_in(**arguments: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_with_service_account(**arguments) or kopf.login_with_kubeconfig(**arguments)

    for kind in (KIND, "Pod", *CHILD_KINDS):
        version, plural = RESOURCES[kind]
        group, _, version = version.rpartition("/")
        if kind != KIND:
            settings.watching.label_selectors[group, version, plural] = f"{labels.JOB},{labels.WORKLOAD}"
        kopf.on.event(group, version, plural, id=kind, registry=registry)(partial(_record, cache, queue, kind))
    return registry, settings


async def _record(cache: Cache, queue: WorkQueue, kind: str, /, event: Any, **_: Any) -> None:
    body, deleted = event["object"], event["type"] == "DELETED"
    metadata = body["metadata"]
    name = metadata["name"] if kind == KIND else metadata.get("labels", {}).get(labels.JOB)
    if not name:
        return
    key = (metadata["namespace"], name)
    entry = cache[key]
    if kind == KIND:
        entry.job = None if deleted else read_job(body)
    elif kind == "Pod":
        if deleted:
            entry.bury(read_pod(body))
        elif metadata["uid"] not in entry.gone_at:
            entry.pods[metadata["uid"]] = read_pod(body)
    elif deleted:
        entry.children.pop(metadata["uid"], None)
    else:
        entry.children[metadata["uid"]] = read_child(kind, body)
    queue.add(key)
