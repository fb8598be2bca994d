"""Lets a process that would be killed at a stop first take the replies that it has paid for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from finetune_trainer.runtime.channel import AgentChannel

AWAITING_REPLIES = "awaiting-replies"
_child: tuple[AgentChannel, str] | None = None


class Stopped(BaseException):
    """The process has given up its work as it was asked to. That is no failure, so no handler of those takes it."""


def heed(channel: AgentChannel, process: str) -> None:
    """Not for a rank, which needs its judge's replies to finish the step that it saves."""
    global _child
    _child = channel, process


@contextmanager
def awaiting_replies() -> Iterator[Callable[[], bool]]:
    """Meanwhile the agent has some patience. What it yields tells whether to send no more requests."""
    if _child is None:
        yield lambda: False
        return
    channel, process = _child
    with channel.busy(process, AWAITING_REPLIES):
        yield channel.should_stop
