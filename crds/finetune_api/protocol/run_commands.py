"""How `finetune runs`, `promote` and `chat` talk to the trainer: a request goes in, and JSON lines come out."""

import base64
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from pydantic import ValidationError

from finetune_api.base import Count, Document, Json
from finetune_api.status.reports import Result

MODULE = "finetune_trainer.commands"
_LONGEST_LINE = 2**16
_PART_CHARACTERS = 8000  # a container runtime may split a longer line, and put another stream's between the halves


class Request(Document):
    """job.json names the output and the run."""

    command: Literal["runs", "promote", "chat"]
    alias: str | None = None
    force: bool = False
    changed_defaults: Json | None = None  # of a manifest that names the run, whose folder may have a further suffix
    base: bool = False
    max_new_tokens: Count | None = None


class RunSummary(Document):
    name: str
    uri: str
    """The run folder."""
    created: str
    settings: Json
    """What is trained, by field, such as training.learningRate."""
    aliases: list[str] = []
    """Those that lead to it."""
    eval_rows_digest: str | None = None
    """The same for runs that held out the same rows."""
    scores: dict[str, float] = {}
    """The tuned model's, by metric. A run with no evaluation still has evalLoss."""
    result: Result | None = None
    """Absent until it has finished training."""


class Part(Document):
    """One line of a long reply. That is compressed, since the kubelet drops the start of a log of over 10 MiB."""

    part: Count
    parts: Count
    data: str


class Reply(Document):
    error: str | None = None
    runs: list[RunSummary] | None = None
    promoted: str | None = None  # the run's name
    previous: str | None = None  # the run that the alias led to
    note: str | None = None  # what else the user should know of a promotion
    text: str | None = None  # the next piece of an answer
    is_last: bool = True


def lines_of(reply: Reply) -> list[str]:
    text = reply.model_dump_json(exclude_none=True)
    if len(text) <= _LONGEST_LINE:
        return [text]
    packed = base64.b64encode(zlib.compress(text.encode())).decode()
    pieces = [packed[start : start + _PART_CHARACTERS] for start in range(0, len(packed), _PART_CHARACTERS)]
    return [Part(part=index, parts=len(pieces), data=each).model_dump_json() for index, each in enumerate(pieces)]


def reply_in(lines: Iterable[str]) -> Reply | None:
    """The first whole reply, among whatever else a pod has logged. It reads no line beyond that."""
    pieces: dict[int, str] = {}
    for line in lines:
        with suppress(ValidationError):
            part = Part.model_validate_json(line)
            pieces[part.part] = part.data
            if len(pieces) == part.parts:
                packed = "".join(data for _, data in sorted(pieces.items()))
                return Reply.model_validate_json(zlib.decompress(base64.b64decode(packed)))
            continue
        with suppress(ValidationError):
            if (reply := Reply.model_validate_json(line)).model_fields_set:  # else it is a library's line of JSON
                return reply
    if pieces:
        return Reply(error="The pod's log has only a part of the list. Try again, or mount the claim and pass --claim.")
    return None
