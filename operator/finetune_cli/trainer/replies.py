"""Reads the trainer's replies from its standard output or its pod's log, and raises its refusals."""

from collections.abc import Iterable, Iterator

from finetune_api.harmless_text import one_line
from finetune_api.protocol.replies import R, Refusal, decode
from finetune_api.reasons import gist
from finetune_cli.display.output import InputError


class NoReplyError(InputError):
    """The trainer ended before its last reply, as it does when it is killed."""

    def __init__(self, last_line: str) -> None:
        super().__init__(f"The trainer ended with no answer. {one_line(gist(last_line))}".strip())
        self.last_line = last_line


def read_replies(lines: Iterable[str], *types: type[R]) -> Iterator[R]:
    """The replies of those types. The caller stops at the last one that it expects, so the lines' end is an error."""
    last_line = ""
    for reply in decode(lines, *types):
        if isinstance(reply, Refusal):
            raise InputError(reply.message)
        if isinstance(reply, str):
            last_line = reply.strip() or last_line
        else:
            yield reply
    raise NoReplyError(last_line)
