"""The operator's process. kopf logs in, watches the jobs, and ends it on a signal."""

import asyncio
import gc
import itertools
import logging
import os
import secrets
import socket
import sys
from contextlib import AsyncExitStack
from typing import Any

import kopf
from prometheus_client import disable_created_metrics
from pydantic import ValidationError

from finetune_api import API_VERSION, KIND, PLURAL
from finetune_operator.controller.cache import Cache
from finetune_operator.controller.leading import Leader
from finetune_operator.controller.metrics import Metrics
from finetune_operator.controller.server import serving
from finetune_operator.controller.watches import Watches
from finetune_operator.kube.client import Kube
from finetune_operator.kube.lease import Lease
from finetune_operator.settings import Settings, read_settings

# More than a page of a list holds. With the default, each page would set off a walk through the whole cache.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


async def _operate(settings: Settings) -> None:
    cache, registry, stop = Cache(), kopf.OperatorRegistry(), asyncio.Event()
    metrics = Metrics(cache, settings.propagate_labels)
    kube = await Kube.connect(metrics.count_request)
    watches = Watches(kube, cache, settings.watch_namespaces)
    kopf.on.event(API_VERSION, PLURAL, id=KIND, registry=registry)(watches.record_job)

    async def work() -> None:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(kube.close)
            if url := os.environ.get("FINETUNE_HEALTH_URL"):
                await stack.enter_async_context(serving(url, metrics.registry, watches.complete))
            group = await stack.enter_async_context(asyncio.TaskGroup())
            group.create_task(watches.run())
            group.create_task(Leader(kube, cache, watches, metrics, settings).run(_lease(kube)))

    ours = asyncio.create_task(work())
    ours.add_done_callback(lambda _: stop.set())  # the kubelet then starts a whole process

    @kopf.on.login(registry=registry)
    def log_in(**arguments: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_with_service_account(**arguments) or kopf.login_with_kubeconfig(**arguments)

    @kopf.on.cleanup(registry=registry)
    async def cancel_work(**_: Any) -> None:
        ours.cancel()
        await asyncio.wait([ours])

    await watches.until_jobs_are_served()
    await kopf.operator(
        registry=registry,
        settings=_kopf_settings(),
        standalone=True,
        clusterwide=not settings.watch_namespaces,
        namespaces=settings.watch_namespaces,
        stop_flag=stop,
    )
    if ours.done() and not ours.cancelled():
        ours.result()


class _NoDiffs(kopf.DiffBaseStorage):
    """kopf would copy each job at each event, for a diff that no handler asks for."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def _kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.scanning.disabled = True
    settings.queueing.idle_timeout = 0.1  # or it keeps a task and a body for each job of a list
    settings.watching.server_timeout = 240
    settings.watching.client_timeout = 270
    settings.watching.connect_timeout = 10
    settings.watching.chunk_size = 250
    settings.networking.error_backoffs = itertools.repeat(3)  # or it would end the process for one namespace
    return settings


def _lease(kube: Kube) -> Lease | None:
    namespace, _, name = os.environ.get("FINETUNE_LEASE", "").partition("/")
    return Lease(kube, namespace, name, f"{socket.gethostname()}_{secrets.token_hex(4)}") if name else None


def main() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s %(message)s")
    logging.getLogger("finetune_operator").setLevel(logging.INFO)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    try:
        settings = read_settings()
    except ValidationError as error:  # without the values, one of which may be a key
        sys.exit("\n".join(f"The chart's {'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()))
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    asyncio.run(_operate(settings))


if __name__ == "__main__":
    main()
