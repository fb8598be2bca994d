"""From a raw row to an example: the user's columns under our names, checked."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.dataset import Source
from finetune_api.spec_errors import did_you_mean

_NEEDS = {"chat": ("messages",), "promptCompletion": ("prompt", "completion"), "text": ("text",)}
_ROLES = ("system", "developer", "user", "assistant", "tool")


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Pair:
    prompt: str
    completion: str
    system: str | None = None


@dataclass(frozen=True)
class Chat:
    messages: list[Json]
    tools: list[Json] | None = None
    system: str | None = None
    prompt_turns: int | None = None  # if set, only the turns after these are a completion


Example = Text | Pair | Chat


class ExampleReader:
    def __init__(self, field: str, source: Source) -> None:
        self._field = field
        self._named: dict[str, str] = source.columns.as_written()
        self.format: str = source.format

    def read(self, rows: Iterable[tuple[str, Json]]) -> Iterator[tuple[str, Example]]:
        for where, row in rows:
            if self.format == "auto":
                self.format = self._detect(where, row)
            yield where, self._example(where, row)

    def _detect(self, where: str, row: Json) -> str:
        for name, needs in _NEEDS.items():
            if any(column in self._named for column in needs):
                return name
        for name, needs in _NEEDS.items():
            if all(self._lookup(row, column) is not None for column in needs):
                return name
        raise _bad(
            f"{where} has the columns {_names(row)}, which are none of: messages; prompt and completion; text. "
            f"Say which is which in {self._field}.columns, like {{prompt: question, completion: answer}}."
        )

    def _example(self, where: str, row: Json) -> Example:
        if self.format == "text":
            return Text(self._text(where, row, "text"))
        system = None if self._lookup(row, "system") is None else self._text(where, row, "system")
        tools = _tools(where, self._lookup(row, "tools"))
        if self.format == "chat":
            return Chat(_messages(where, self._required(where, row, "messages")), tools, system)

        prompt, completion = (self._required(where, row, column) for column in ("prompt", "completion"))
        if not isinstance(prompt, list) and not isinstance(completion, list):
            return Pair(self._text(where, row, "prompt"), self._text(where, row, "completion"), system)
        before, after = (
            _messages(where, value if isinstance(value, list) else [{"role": role, "content": value}])
            for role, value in (("user", prompt), ("assistant", completion))
        )
        return Chat(before + after, tools, system, prompt_turns=len(before))

    def _lookup(self, row: Json, column: str) -> Any:
        name = self._named.get(column, column)
        if name in row:
            return row[name]
        return next((value for key, value in row.items() if key.strip().casefold() == name.casefold()), None)

    def _required(self, where: str, row: Json, column: str) -> Any:
        if (value := self._lookup(row, column)) is not None:
            return value
        name = self._named.get(column, column)
        if name in row:
            raise _bad(f'{where} has null for "{name}". Fill it in, or remove the row.')
        raise _bad(
            f'{where} has no "{name}". It has {_names(row)}; set {self._field}.columns.{column} if one of those is '
            f"meant.{did_you_mean(name, row)}"
        )

    def _text(self, where: str, row: Json, column: str) -> str:
        return _as_text(where, f'"{self._named.get(column, column)}"', self._required(where, row, column))


def _as_text(where: str, name: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    raise _bad(f"{where} has {_shown(value)} for {name}, where text is needed.")


def _messages(where: str, value: Any) -> list[Json]:
    value = _decoded(value)
    if not isinstance(value, list) or not value:
        raise _bad(f'{where} has {_shown(value)} where a list of {{"role", "content"}} is needed.')
    messages = []
    for number, turn in enumerate(value, 1):
        role = str(turn.get("role")).strip().lower() if isinstance(turn, dict) else None
        if role not in _ROLES:
            raise _bad(f'{where}: message {number} is {_shown(turn)}. It needs a "role" out of {", ".join(_ROLES)}.')
        # A table fills the keys that a message lacks with null, and templates test for the key alone.
        message = {key: item for key, item in turn.items() if item is not None} | {"role": role}
        content = message.get("content", "" if message.get("tool_calls") else None)
        messages.append(message | {"content": _as_text(where, f'the "content" of message {number}', content)})
    return messages


def _tools(where: str, value: Any) -> list[Json] | None:
    tools = _decoded(value) or None
    if tools is not None and not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise _bad(f'{where} has {_shown(value)} for "tools", where a list of JSON schemas is needed.')
    return tools


def _decoded(value: Any) -> Any:
    """Lists are often stored as JSON text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _names(row: Json) -> str:
    return ", ".join(f'"{name[:40]}"' for name in list(row)[:12]) or "no column"


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)[:80]


def _bad(message: str) -> JobError:
    return JobError(Reason.INVALID_DATASET, message)
