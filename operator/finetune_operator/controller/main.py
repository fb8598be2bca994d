"""The operator's process."""

import asyncio
import logging
import os

import kopf

from finetune_operator.controller.cache import Cache
from finetune_operator.controller.polling import poll_forever
from finetune_operator.controller.queue import WorkQueue
from finetune_operator.controller.reconciler import Reconciler
from finetune_operator.controller.watches import watch_everything
from finetune_operator.kube.client import Kube
from finetune_operator.settings import Settings

_WORKERS = 16


async def _operate(settings: Settings) -> None:
    kube, cache, queue = await Kube.connect(), Cache(), WorkQueue()
    reconcile = Reconciler(kube, cache, settings)
    registry, kopf_settings = watch_everything(cache, queue)
    # If one of ours dies, the group ends the process, and the kubelet starts a whole one.
    async with asyncio.TaskGroup() as group:
        ours = [group.create_task(queue.serve(reconcile)) for _ in range(_WORKERS)]
        ours.append(group.create_task(poll_forever(cache, queue)))
        await kopf.operator(
            registry=registry,
            settings=kopf_settings,
            standalone=True,
            clusterwide=True,
            liveness_endpoint=os.environ.get("FINETUNE_HEALTH_URL"),
        )
        for task in ours:
            task.cancel()
    await kube.close()


def main() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s %(message)s")
    logging.getLogger("finetune_operator").setLevel(logging.INFO)
    asyncio.run(_operate(Settings.model_validate_json(os.environ.get("FINETUNE_SETTINGS", "{}"))))


if __name__ == "__main__":
    main()
