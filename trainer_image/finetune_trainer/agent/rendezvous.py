"""Notices ranks that cannot find each other.

torch would wait for a day, since a peer may still be downloading, and its retries move enough bytes to pass for work.
"""

import time

from finetune_api.protocol.job_file import RENDEZVOUS_PORT
from finetune_api.reasons import Reason
from finetune_api.status.reports import Failure
from finetune_trainer.process.diagnosis import OPEN_EVERY_PORT
from finetune_trainer.runtime.channel import AgentChannel

_LIMIT_SECONDS = 300  # NCCL takes a minute or two to join a thousand GPUs


class Rendezvous:
    """It has two parts: every rank calls the first, and then they connect to each other."""

    def __init__(self, peers: list[str], channel: AgentChannel, workers: list[str]) -> None:
        self._peers, self._channel = peers, channel
        self._ranks = [each for each in workers if each.startswith("rank-")]
        self._part: str | None = None
        self._since = time.monotonic()

    def is_overdue(self) -> bool:
        if (part := self._current_part()) != self._part:
            self._part, self._since = part, time.monotonic()
        return part is not None and time.monotonic() - self._since >= _LIMIT_SECONDS

    def failure(self) -> Failure | None:
        """What to report if every pod stands still. None unless this pod was in the rendezvous at the last look."""
        seconds = round(time.monotonic() - self._since)
        if self._part == "meeting":
            message = (
                f"The pods did not meet at {self._peers[0]}:{RENDEZVOUS_PORT} in {seconds} s, though their agents "
                "answer each other. Let them reach each other on every port; with hostNetwork, see the nodes' firewall."
            )
        elif self._part == "connecting":
            cure = OPEN_EVERY_PORT if self._peers else "Try NCCL_P2P_DISABLE=1 in env; NCCL_DEBUG=INFO tells more."
            message = f"The ranks did not connect to each other in {seconds} s. {cure}"
        else:
            return None
        return Failure(reason=Reason.COMMUNICATION_ERROR, message=message)

    def _current_part(self) -> str | None:
        if not self._ranks:
            return None
        parts = ("meeting", "connecting") if self._peers else ("connecting",)
        return next((part for part in parts if all(self._channel.is_busy(rank, part) for rank in self._ranks)), None)
