"""Notices that the agent itself hangs, as it does on a volume whose server is away.

Its port goes on answering meanwhile, so neither the operator nor the other pods could tell.
"""

import sys
import threading
import time
import traceback
from collections.abc import Callable

from finetune_api.reasons import Reason
from finetune_api.status.reports import Failure
from finetune_trainer.runtime.channel import AgentChannel

_GRACE_SECONDS = 20  # longer than any wait that the agent makes on purpose


class Watchdog:
    def __init__(self, channel: AgentChannel) -> None:
        self._channel = channel
        self._idle_seconds = 0

    def feed(self) -> None:
        """Says that the main thread runs."""
        self._idle_seconds = 0

    def start(self, on_hang: Callable[[Failure], None]) -> None:
        threading.Thread(target=lambda: on_hang(self._wait_for_a_hang()), daemon=True).start()

    def _wait_for_a_hang(self) -> Failure:
        """Ranks that still make steps are left to it. The seconds are counted, since a machine may be paused."""
        last_beat = 0.0
        while True:
            time.sleep(1)
            self._idle_seconds += 1
            if (beat := self._channel.last_beat()) != last_beat:
                last_beat, self._idle_seconds = beat, 0
            if self._idle_seconds > _GRACE_SECONDS + self._channel.stall_seconds():
                break
        stack = traceback.format_stack(sys._current_frames()[threading.main_thread().ident or 0])
        return Failure(
            reason=Reason.STALLED,
            message=f"The pod's agent has hung for more than {self._channel.stall_seconds()} s, most likely on "
            "output.uri. Check the server behind it. If it can be that slow, raise stallSeconds.",
            log_tail="".join(stack)[-2048:],
        )
