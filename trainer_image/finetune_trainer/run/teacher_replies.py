"""A teacher's replies, kept beside the run folders so that no later run, retry or night pays for one again."""

import json
from typing import Self

from pydantic import ValidationError

from finetune_api.base import Count, Document, Json
from finetune_api.identity import digest
from finetune_api.spec.teacher import Teacher
from finetune_trainer.runtime import activity
from finetune_trainer.runtime.redaction import with_secrets_referenced, with_secrets_restored
from finetune_trainer.stores.base import Store

FOLDER = ".teachers"


class Reply(Document):
    """What a teacher answered to one request."""

    request: str  # a digest of it
    text: str = ""
    reasoning: str | None = None
    calls: list[Json] = []  # each with name and arguments
    cut_at: Count | None = None  # the limit on tokens at which it had not ended
    prompt_tokens: Count = 0
    completion_tokens: Count = 0


class KeptReplies:
    """One teacher's replies, by their requests.

    Each is written as it arrives, to a file of its own, and the files are joined when the context ends. No file is ever
    changed, and one is removed only after its replies are in another, so jobs that share the folder lose none.
    """

    def __init__(self, output: Store | None, teacher: Teacher) -> None:
        """With no `output`, there are none."""
        self._store, self.folder = output, f"{FOLDER}/{digest([teacher.uri.rstrip('/'), teacher.model])}"
        self._replies, self._files = dict[str, Reply](), set[str]()
        while output and (unread := {each for each in output.entries(self.folder) if _is_whole(each)} - self._files):
            for name in unread:  # one that is gone meanwhile has been joined into a file that the next look finds
                self._add(output.read(f"{self.folder}/{name}") or b"")
                activity.waiting()
            self._files |= unread

    def __enter__(self) -> Self:
        return self

    def get(self, request: str) -> Reply | None:
        reply = self._replies.get(request)
        return reply and Reply.model_validate(with_secrets_restored(reply.to_json()))

    def keep(self, reply: Reply) -> None:
        """Threads may call it at once."""
        self._replies[reply.request] = reply = Reply.model_validate(with_secrets_referenced(reply.to_json()))
        self._files.add(self._write([reply]))

    def __exit__(self, *_: object) -> None:
        if self._store and len(self._files) > 1:
            joined = self._write([self._replies[each] for each in sorted(self._replies)])
            for name in self._files - {joined}:
                self._store.remove(f"{self.folder}/{name}")
                activity.waiting()
            self._files = {joined}

    def _add(self, data: bytes) -> None:
        for line in data.splitlines():
            try:
                reply = Reply.model_validate_json(line)
            except ValidationError:  # a damaged line is asked again
                continue
            self._replies[reply.request] = max(self._replies.get(reply.request, reply), reply, key=_worth)

    def _write(self, replies: list[Reply]) -> str:
        assert self._store
        text = "".join(json.dumps(each.model_dump(mode="json", exclude_defaults=True)) + "\n" for each in replies)
        self._store.write(f"{self.folder}/{(name := f'{digest(text)}.jsonl')}", text.encode())
        return name


def _is_whole(name: str) -> bool:
    """A volume has drafts beside its files."""
    return name.endswith(".jsonl") and not name.startswith(".")


def _worth(reply: Reply) -> tuple[float, str]:
    """Of two replies to one request, every reader takes the same: a whole one, or else the one that had more room."""
    return reply.cut_at or float("inf"), reply.text
