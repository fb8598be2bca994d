"""A work queue: a key waits in it once, and is never worked on twice at a time."""

import asyncio
from collections.abc import Awaitable, Callable

from finetune_operator.controller.cache import Key


class WorkQueue:
    def __init__(self) -> None:
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._wanted: set[Key] = set()
        self._busy: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}

    @property
    def depth(self) -> int:
        return len(self._wanted)

    def add(self, key: Key) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._busy:
                self._ready.put_nowait(key)

    def add_later(self, key: Key, seconds: float) -> None:
        """Unless it is waiting already, for its turn or for its time."""
        if key not in self._timers and key not in self._wanted:
            self._timers[key] = asyncio.get_running_loop().call_later(seconds, self.add, key)

    async def serve(self, work: Callable[[Key], Awaitable[float | None]]) -> None:
        """`work` returns the seconds after which it wants the key again, if it does."""
        while True:
            key = await self._ready.get()
            self._wanted.remove(key)
            self._busy.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            delay = await work(key)
            self._busy.remove(key)
            if key in self._wanted:
                self._ready.put_nowait(key)
            elif delay is not None:
                self.add_later(key, delay)
            await asyncio.sleep(0)  # a pass on the cache waits for nothing, and thousands would starve the Lease
