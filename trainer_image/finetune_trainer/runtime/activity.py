"""Tells whoever watches this process what it waits for: storage, with how far that is, or a scorer's function."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from finetune_api.status.reports import Transfer

logger = logging.getLogger(__name__)

_SHOW_SECONDS = 1
_LOG_SECONDS = 15
_watchers: list[Callable[[Transfer | None], None]] = []
_call_watchers: list[Callable[[str | None], None]] = []


def watch(watcher: Callable[[Transfer | None], None]) -> None:
    _watchers.append(watcher)


def watch_calls(watcher: Callable[[str | None], None]) -> None:
    _call_watchers.append(watcher)


@contextmanager
def calling(function: str) -> Iterator[None]:
    """Whatever a user's function reads or writes meanwhile is no progress, and a stall is blamed on it by this name."""
    for watcher in _call_watchers:
        watcher(function)
    try:
        yield
    finally:
        for watcher in _call_watchers:
            watcher(None)


def waiting() -> None:
    """A store that is being retried is no stall: the retries end by themselves."""
    _tell(None)


class Meter:
    """Adds up the bytes that several threads move, and shows the sum now and then."""

    def __init__(self, action: str, total_bytes: int) -> None:
        self._action, self._total = action, total_bytes
        self._moved: dict[str, int] = {}
        self._lock = threading.Lock()
        self._shown_at = self._logged_at = time.monotonic()

    def update(self, name: str, moved: int) -> None:
        with self._lock:
            self._moved[name], now = moved, time.monotonic()
            if now - self._shown_at >= _SHOW_SECONDS:
                self._shown_at, done = now, sum(self._moved.values())
                _tell(Transfer(action=self._action, bytes=done, total_bytes=max(done, self._total)))
                if now - self._logged_at >= _LOG_SECONDS:
                    self._logged_at = now
                    logger.info(f"{self._action}: {done / 1e9:.2f} of {self._total / 1e9:.2f} GB")


@contextmanager
def metered(action: str, total_bytes: int) -> Iterator[Meter]:
    try:
        yield Meter(action, total_bytes)
    finally:
        _tell(None)


def _tell(transfer: Transfer | None) -> None:
    for watcher in _watchers:
        watcher(transfer)
