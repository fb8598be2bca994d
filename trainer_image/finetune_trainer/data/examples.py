"""From a raw row to an example."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from finetune_api.base import Json
from finetune_api.spec.dataset import Source
from finetune_api.spec_errors import did_you_mean
from finetune_trainer.data.columns import Columns
from finetune_trainer.data.errors import bad
from finetune_trainer.data.messages import as_text, decoded, read_messages, read_tools, shown

# The prompt that Stanford's Alpaca was trained with, which models tuned on such rows are expected to know.
_ALPACA = "Below is an instruction that describes a task{}. Write a response that appropriately completes the request."


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Pair:
    prompt: str
    completion: str
    system: str | None = None
    plain_prompt: str | None = None  # in place of `prompt`, where no chat template is used


@dataclass(frozen=True)
class Chat:
    messages: list[Json]
    tools: list[Json] | None = None
    system: str | None = None
    prompt_turns: int | None = None  # if set, only the turns after these are a completion


Example = Text | Pair | Chat


def alpaca_prompt(instruction: str, context: str = "") -> str:
    opening = _ALPACA.format(", paired with an input that provides further context" if context else "")
    given = f"### Input:\n{context}\n\n" if context else ""
    return f"{opening}\n\n### Instruction:\n{instruction}\n\n{given}### Response:\n"


class ExampleReader:
    def __init__(self, field: str, source: Source) -> None:
        self._field = field
        self.columns = Columns(source)
        self.format: str = source.format

    def read(self, rows: Iterable[tuple[str, Json]]) -> Iterator[tuple[str, Any]]:
        for where, row in rows:
            if self.format == "auto":
                self.format = self._detect(where, row)
            yield where, self._example(where, row)

    def _detect(self, where: str, row: Json) -> str:
        if kind := self.columns.format_of(row) or self.columns.format_of(dict.fromkeys(row, "")):
            return kind
        raise bad(
            f"{where} has the columns {_names(row)}, which are none of: messages; prompt and completion; instruction "
            f"and output; chosen and rejected; text. Say which is which in {self._field}.columns, like "
            "{prompt: ticket, completion: reply}."
        )

    def _example(self, where: str, row: Json) -> Any:
        """An Example, unless another method's reader takes this one's place."""
        if self.format == "text":
            return Text(self._text(where, row, "text"))
        system, tools = self._optional(where, row, "system"), read_tools(where, self.columns.lookup(row, "tools"))
        if self.format == "chat":
            return Chat(read_messages(where, self._required(where, row, "messages")), tools, system)
        if self.format == "alpaca":
            return self._alpaca(where, row, "output", system)
        if self.format == "preference":
            return self._preference(where, row, "chosen", system, tools)
        return self._completion(where, self._required(where, row, "prompt"), row, "completion", system, tools)

    def _completion(
        self, where: str, prompt: Any, row: Json, column: str, system: str | None, tools: list[Json] | None
    ) -> Example:
        completion = self._required(where, row, column)
        if not isinstance(prompt, list) and not _is_turns(completion):
            return Pair(
                as_text(where, f'"{self.columns.name_of("prompt")}"', prompt), self._text(where, row, column), system
            )
        before, after = _turns(where, "user", prompt), _turns(where, "assistant", completion)
        if after[0]["role"] != "assistant":  # the answer repeats the conversation that led to it
            return Chat(after, tools, system, prompt_turns=len(after) - 1)
        return Chat(before + after, tools, system, prompt_turns=len(before))

    def _alpaca(self, where: str, row: Json, column: str, system: str | None) -> Example:
        self._required(where, row, "instruction")
        return self._instruction(where, row, self._text(where, row, column), system)

    def _instruction(self, where: str, row: Json, answer: str, system: str | None) -> Pair | Chat:
        instruction, context = self._text(where, row, "instruction"), self._optional(where, row, "input") or ""
        prompt = f"{instruction}\n\n{context}" if context else instruction
        history = decoded(self.columns.lookup(row, "history"))
        if not history:
            return Pair(prompt, answer, system, plain_prompt=alpaca_prompt(instruction, context))
        if not isinstance(history, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
            raise bad(f'{where} has {shown(history)} for "history", where a list of [question, answer] is needed.')
        pairs = (zip(("user", "assistant"), pair, strict=True) for pair in [*history, [prompt, answer]])
        return Chat(
            read_messages(where, [{"role": role, "content": text} for pair in pairs for role, text in pair]),
            None,
            system,
        )

    def _preference(self, where: str, row: Json, side: str, system: str | None, tools: list[Json] | None) -> Example:
        """The row with its chosen or its rejected answer."""
        lookup, answer = self.columns.lookup, self._required(where, row, side)
        repeats_the_prompt = isinstance(answer, list) and len(answer) > 1
        prompt = lookup(row, "prompt") or decoded(lookup(row, "messages")) or (answer if repeats_the_prompt else None)
        if prompt:
            return self._completion(where, prompt, row, side, system, tools)
        if lookup(row, "instruction"):
            return self._alpaca(where, row, side, system)
        return Text(self._text(where, row, side))

    def _required(self, where: str, row: Json, column: str) -> Any:
        if (value := self.columns.lookup(row, column)) is not None:
            return value
        name = self.columns.name_of(column)
        if name in row:
            raise bad(f'{where} has null for "{name}". Fill it in, or remove the row.')
        raise bad(
            f'{where} has no "{name}". It has {_names(row)}; set {self._field}.columns.{column} if one of those is '
            f"meant.{did_you_mean(name, row)}"
        )

    def _text(self, where: str, row: Json, column: str) -> str:
        return as_text(where, f'"{self.columns.name_of(column)}"', self._required(where, row, column))

    def _optional(self, where: str, row: Json, column: str) -> str | None:
        value = self.columns.lookup(row, column)
        is_gap = value is None or value != value  # pandas writes a gap as NaN
        return None if is_gap else self._text(where, row, column)


def _is_turns(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and bool(value.keys() & {"role", "from"}))


def _turns(where: str, role: str, value: Any) -> list[Json]:
    if not _is_turns(value):
        value = {"role": role, "content": value}
    return read_messages(where, value if isinstance(value, list) else [value])


def _names(row: Json) -> str:
    return ", ".join(f'"{name[:40]}"' for name in list(row)[:12]) or "no column"
