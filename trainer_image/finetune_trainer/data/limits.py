"""Limits on a row's size, and on the memory and the time that a user's file or template may take.

The kernel enforces memory and time, so those hold inside any library.
"""

import os
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from finetune_api.quantities import MIB
from finetune_api.reasons import JobError
from finetune_api.spec import fields
from finetune_trainer.data.errors import bad

TEMPLATE_SECONDS = 2
CHAT_TEMPLATE_SECONDS = 20  # many take time by the square of a conversation's length
TEMPLATE_BYTES = 256 * MIB

_Item = TypeVar("_Item")
MAX_ROW_CHARACTERS = 4 * 2**20
MAX_DEPTH = 100
MAX_IMAGE_BYTES = 32 * MIB


class _OutOfTime(BaseException):
    """Not an Exception, which Jinja catches while it folds constants."""


@contextmanager
def memory_limit(more_bytes: int) -> Iterator[None]:
    """Makes an allocation raise MemoryError once the process has grown by `more_bytes`. Linux alone enforces it."""
    before, hard = resource.getrlimit(resource.RLIMIT_AS)
    limit = _virtual_bytes() + more_bytes if sys.platform == "linux" else None
    if limit and (before == resource.RLIM_INFINITY or limit < before):
        resource.setrlimit(resource.RLIMIT_AS, (limit, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (before, hard))


def each_within_memory(more_bytes: int, items: Iterator[_Item]) -> Iterator[_Item]:
    """A memory limit that holds while each item is made, and not while the caller uses it."""
    while True:
        with memory_limit(more_bytes):
            item = next(items, None)
        if item is None:
            return
        yield item


@contextmanager
def template_limits(subject: str, seconds: float | None = None) -> Iterator[None]:
    """Bounds the time and memory of a user's Jinja, in the main thread. `subject` begins the error's sentence."""
    seconds = seconds or TEMPLATE_SECONDS
    try:
        with _time_limit(seconds), memory_limit(TEMPLATE_BYTES):
            yield
    except _OutOfTime:
        raise bad(f"{subject} takes more than {seconds} s. Give it less to repeat or to compute.") from None
    except (MemoryError, OverflowError):
        raise bad(f"{subject} needs more than {TEMPLATE_BYTES // MIB} MiB. Have it make less text.") from None
    except RecursionError:
        raise bad(f"{subject} calls itself without end, or is nested too deeply. Simplify it.") from None


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Counts CPU time, so that a busy node fails no row."""
    _handle_the_timer()
    outer_seconds_left, _ = signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, outer_seconds_left)


@cache
def _handle_the_timer() -> None:
    def interrupt(*_: object) -> None:
        raise _OutOfTime

    signal.signal(signal.SIGPROF, interrupt)


def _virtual_bytes() -> int:
    """It is asked for each row, so the file stays open; psutil would take ten times as long."""
    return int(os.pread(_statm_of(os.getpid()), 64, 0).split()[0]) * resource.getpagesize()


@cache
def _statm_of(pid: int) -> int:
    return os.open("/proc/self/statm", os.O_RDONLY)


def check_depth(where: str, value: Any) -> None:
    """Refuses a value that would exhaust the stack of whatever walks it later."""
    if fields.too_deep(value, MAX_DEPTH) is not None:
        raise too_deep(where)


def too_deep(where: str) -> JobError:
    return bad(f"{where} is nested too deeply: over {MAX_DEPTH} levels. Remove that value.")


def too_long(where: str) -> JobError:
    return bad(f"{where} is longer than {MAX_ROW_CHARACTERS:,} characters. Split it.")
