"""The user's columns under our names, and the kind of row that they make."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from finetune_api.base import Json
from finetune_api.spec.dataset import Source

# In the order in which they are tried: Alpaca sets also carry a text, and pairs a conversation.
NEEDS = {
    "preference": ("chosen",),
    "chat": ("messages",),
    "promptCompletion": ("prompt", "completion"),
    "alpaca": ("instruction", "output"),
    "text": ("text",),
}
_OPTIONAL = ("system", "tools", "input", "history", "rejected")
_SYNONYMS = {
    "messages": ("conversations", "conversation"),
    "tools": ("functions",),
    "prompt": ("question",),
    "completion": ("answer", "response"),
}


class Columns:
    def __init__(self, source: Source) -> None:
        self._named: dict[str, str] = source.columns.as_written()
        self._format = source.format
        ours = {column for needs in NEEDS.values() for column in needs} | set(_OPTIONAL)
        self._spellings = {column: self._spellings_of(column) for column in ours}

    def name_of(self, column: str) -> str:
        return self._named.get(column, column)

    def lookup(self, row: Json, column: str) -> Any:
        if self._spellings[column] and (value := row.get(self.name_of(column))) is not None:
            return value
        spellings = self._spellings[column]
        return next((value for name, value in row.items() if value is not None and _plain(name) in spellings), None)

    def is_used(self, name: str) -> bool:
        """Beside a prompt, every column goes to the rewards."""
        return self._format == "prompt" or self.is_known(name)

    def is_known(self, name: str) -> bool:
        return any(_plain(name) in spellings for spellings in self._spellings.values())

    def suffice(self, names: list[str]) -> bool:
        row = dict.fromkeys(names, "")
        kind = self.format_of(row)
        if kind == "prompt":
            return any(self._has(row, [column]) for column in ("prompt", "messages", "instruction"))
        return kind is not None and self._has(row, NEEDS[kind])

    def format_of(self, row: Json) -> str | None:
        if self._format != "auto":
            return self._format
        # What the user has mapped says what they mean, even if the row lacks it.
        meant = [kind for kind, needs in NEEDS.items() if any(column in self._named for column in needs)]
        found = [kind for kind, needs in NEEDS.items() if self._has(row, needs)]
        if "prompt" not in map(_plain, row) and "context" in map(_plain, row):  # its question alone is no prompt
            found = [kind for kind in found if kind != "promptCompletion"]
        if "rejected" in self._named or (meant == ["promptCompletion"] and found == ["preference"]):
            return "preference"
        return next(iter([kind for kind in meant if kind in found] or meant or found), None)

    def _has(self, row: Json, columns: Iterable[str]) -> bool:
        return all(self.lookup(row, column) is not None for column in columns)

    def _spellings_of(self, column: str) -> set[str]:
        if column in self._named:
            return {_plain(self._named[column])}
        # A column that the user has given another meaning does not keep its own too.
        return {column, *_SYNONYMS.get(column, ())} - set(map(_plain, self._named.values()))


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()
