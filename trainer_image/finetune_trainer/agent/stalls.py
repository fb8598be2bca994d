"""Notices that nothing moves, and saves where each process stands."""

import os
import re
import signal
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

from finetune_trainer.runtime.channel import AgentChannel

_BYTES_THAT_COUNT = 64 * 1024  # more than a hung process reads in passing
_WAITS_FOR_OTHERS = r"torch/(distributed|autograd|nn/parallel|cuda)/|deepspeed/(comm|runtime/zero)/"


class StallClock:
    def __init__(self, channel: AgentChannel) -> None:
        self._channel = channel
        self._beat = 0.0
        self._bytes = 0
        self._moved_at = self._looked_at = time.monotonic()

    def idle_seconds(self, roots: Iterable[psutil.Process]) -> float:
        """What a process prints is no progress, nor is anything that a scorer's function moves."""
        now, channel = time.monotonic(), self._channel
        if now - self._looked_at >= 1:
            self._looked_at = now
            logged, moved = channel.logged_bytes(), sum(map(_bytes_moved, roots))
            least, most = moved - channel.logged_bytes(), moved - logged  # they log while they are counted
            has_moved = least - self._bytes >= _BYTES_THAT_COUNT
            self._bytes = min(self._bytes, most)  # a process that ends may take its count along
            if (beat := channel.last_beat()) != self._beat or (has_moved and not channel.call()):
                self._beat, self._bytes, self._moved_at = beat, most, now
        return self._looked_at - self._moved_at


def take_stacks(channel: AgentChannel, processes: list[str]) -> dict[str, str]:
    """Empty for a process that cannot answer, such as one that is stopped or stuck in the kernel."""
    pids = {process: pid for process in processes if (pid := channel.pid(process))}
    earlier = {process: channel.stacks(process).stat().st_size for process in pids}
    for pid in pids.values():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGUSR1)
    time.sleep(1)
    stacks = {process: channel.stacks(process).read_bytes()[size:] for process, size in earlier.items()}
    return {process: stacks.get(process, b"").decode(errors="replace") for process in processes}


def main_thread(stacks: str) -> list[str]:
    """Its frames, the innermost first. faulthandler prints the main thread last."""
    return [line.strip() for line in stacks.strip().split("\n\n")[-1].splitlines()[1:]]


def waits_for_others(stacks: str) -> bool:
    return any(re.search(_WAITS_FOR_OTHERS, frame) for frame in main_thread(stacks)[:1])


def _bytes_moved(root: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error, AttributeError, ValueError):  # not every kernel keeps these counts
                counters = process.io_counters()
                total += counters.read_chars + counters.write_chars + counters.read_bytes
    return total
