"""An alias: a fixed name beside the run folders that leads to one of them."""

import os
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Literal

from finetune_api.reasons import JobError, Reason
from finetune_api.spec.uris import join_uri
from finetune_api.times import timestamp
from finetune_trainer.run.folder import Output
from finetune_trainer.run.records import AliasMove, AliasPointer
from finetune_trainer.runtime.files import draft_beside, writing

_MOVES = ".aliases"
_MOVES_KEPT = 100  # with output.keepRuns. A writer that is so many moves behind could take a number again


def alias_target(output: Output, alias: str) -> str | None:
    """The name of the run that the alias leads to. On a volume it is a link, and elsewhere a small file."""
    if output.mounted_at:
        link = output.mounted_at / alias
        return link.readlink().name if link.is_symlink() else None
    pointer = AliasPointer.if_valid(output.store.read(alias)) if output.store.info(alias) else None
    return pointer.run if pointer else None


def check_alias(output: Output, alias: str, field: str = "output.alias") -> None:
    """Raises if the name is taken. Empty folders, which the kubelet makes for a server's subPath, do not take it."""
    if alias_target(output, alias) is not None or (output.mounted_at and output.store.is_empty(alias)):
        return
    if output.store.info(alias) or output.store.entries(alias):
        where = join_uri(output.uri, alias)
        raise JobError(Reason.OUTPUT_CONFLICT, f"{field}: {where} exists, and is no alias. Choose another name.")


class Alias:
    """Moves an alias, safely against other writers.

    A link cannot be replaced on a condition, but on every store a file can be created only if it is new. So each move
    is first a numbered file, which only one of two writers gets. Whoever sees it makes the link follow.
    """

    def __init__(self, output: Output, name: str) -> None:
        self._output, self._store, self._name = output, output.store, name
        self._number = 0

    def last_move(self) -> AliasMove | None:
        self._number = max(self._numbers(), default=0)
        return self._read(self._number)

    def forget_old_moves(self) -> None:
        for number in sorted(self._numbers())[:-_MOVES_KEPT]:
            self._store.remove(self._file(number))

    def look(self) -> tuple[str | None, AliasMove | None]:
        """The run that it leads to, and its last move. `move` succeeds only if there has been no other since."""
        check_alias(self._output, self._name)
        move = self.last_move()
        if move and not move.is_done:
            move = self._follow(move)
        return alias_target(self._output, self._name), move

    def move(self, run: str, uri: str, previous: str | None, cause: Literal["publish", "revert", "promote"]) -> bool:
        when, token = timestamp(time.time()), uuid.uuid4().hex
        move = AliasMove(run=run, uri=uri, previous=previous, cause=cause, time=when, token=token)
        self._number += 1
        self._store.create(self._file(self._number), move.model_dump_json(indent=2).encode())
        if not (stored := self._read(self._number)) or stored.token != token:
            return False
        self._follow(move)
        return True

    def _follow(self, move: AliasMove) -> AliasMove:
        """A slow writer may put back an older link, so each looks again after writing."""
        while True:
            number, move.is_done = self._number, True
            self._link(move)
            self._store.write(self._file(number), move.model_dump_json(indent=2).encode())
            newest = self.last_move()
            if newest is None or self._number == number:
                return move
            move = newest

    def _link(self, move: AliasMove) -> None:
        if folder := self._output.mounted_at:
            with writing(join_uri(self._output.uri, self._name), "output.alias"):
                _replace_with_link(folder / self._name, move.run)
        else:
            self._store.write(self._name, AliasPointer(run=move.run, uri=move.uri).model_dump_json(indent=2).encode())

    def _numbers(self) -> list[int]:
        names = (name.removesuffix(".json") for name in self._store.entries(f"{_MOVES}/{self._name}"))
        return [int(each) for each in names if each.isdecimal()]

    def _read(self, number: int) -> AliasMove | None:
        return AliasMove.if_valid(self._store.read(self._file(number)))

    def _file(self, number: int) -> str:
        return f"{_MOVES}/{self._name}/{number:06}.json"


def _replace_with_link(path: Path, run: str) -> None:
    """Relative, so that it holds wherever the claim is mounted; renamed, so that it is never missing."""
    draft = draft_beside(path)
    draft.symlink_to(run)
    try:
        draft.replace(path)
    except IsADirectoryError:
        # The kubelet's empty folders are root's, so they can be moved aside even where they cannot be removed.
        aside = draft.with_name(f"{draft.name}.empty")
        with suppress(FileNotFoundError):  # another writer has just done so
            path.rename(aside)
        draft.replace(path)
        if not aside.is_symlink():
            for folder, _, _ in os.walk(aside, topdown=False):
                with suppress(OSError):
                    Path(folder).rmdir()
