"""What only one replica does at a time."""

import asyncio
import logging
from dataclasses import dataclass

from finetune_operator.controller.cache import Cache, Key
from finetune_operator.controller.metrics import Metrics
from finetune_operator.controller.polling import Poller, agent_session
from finetune_operator.controller.queue import WorkQueue
from finetune_operator.controller.reconciler import Reconciler
from finetune_operator.controller.resync import Resync
from finetune_operator.controller.watches import Watches
from finetune_operator.kube.client import Kube
from finetune_operator.kube.lease import Lease
from finetune_operator.settings import Settings

logger = logging.getLogger(__name__)

_WORKERS = 16


@dataclass
class Leader:
    """Runs the workers, the polling and the resync for as long as this replica holds the Lease."""

    kube: Kube
    cache: Cache
    watches: Watches
    metrics: Metrics
    settings: Settings

    async def run(self, lease: Lease | None) -> None:
        """With no Lease, this is the only replica."""
        await self.watches.complete.wait()
        if lease is None:
            return await self._lead()
        try:
            while True:
                await lease.acquire()
                logger.info("This replica leads")
                async with asyncio.TaskGroup() as group:
                    leading = group.create_task(self._lead())
                    await lease.keep()
                    leading.cancel()
                logger.warning("The Lease could not be renewed, so this replica stands by")
        finally:
            await lease.release()

    async def _lead(self) -> None:
        queue, session = WorkQueue(), agent_session()
        resync, poller = Resync(self.cache, queue), Poller(self.cache, queue, session)
        reconcile = Reconciler(self.kube, self.cache, resync, self.metrics, self.settings)

        async def work(key: Key) -> float | None:
            await poller.refresh_if_stale(key)
            return await reconcile(key)

        # Those that hold devices first.
        for key, entry in sorted(self.cache.items(), key=lambda item: not (item[1].job and item[1].job.held_devices)):
            entry.agent = entry.refusal = None  # from an earlier term
            queue.add(key)
        self.watches.on_change = queue.add
        self.metrics.queue_depth.set_function(lambda: queue.depth)
        self.metrics.set_leading(True)
        try:
            async with session, asyncio.TaskGroup() as group:
                group.create_task(resync.run())
                group.create_task(poller.run())
                for _ in range(_WORKERS):
                    group.create_task(queue.serve(work))
        finally:
            self.watches.on_change = lambda _: None
            self.metrics.queue_depth.set_function(lambda: 0)
            self.metrics.set_leading(False)
