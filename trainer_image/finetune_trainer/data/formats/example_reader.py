"""From a raw row to an example, for supervised tuning. The readers of the other methods build on this one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from finetune_api.base import Json
from finetune_api.reasons import JobError, did_you_mean
from finetune_api.spec.dataset import Source
from finetune_trainer.data.cells import decode_json, decode_list, is_missing, normalized_name, without_nulls
from finetune_trainer.data.errors import bad, excerpt, quoted_names
from finetune_trainer.data.formats.columns import Columns
from finetune_trainer.data.formats.examples import Chat, Example, PromptCompletion, Text, alpaca_prompt, as_chat
from finetune_trainer.data.formats.image_placement import ImagePlacer, cells_of
from finetune_trainer.data.formats.labels import Labels
from finetune_trainer.data.formats.media_tags import refuse_unfilled_tags
from finetune_trainer.data.formats.message_parts import IMAGE_PARTS
from finetune_trainer.data.formats.messages import (
    as_text,
    is_turns,
    last_answers_start,
    read_history,
    read_messages,
    read_system,
    read_tools,
    turns_in_text,
    turns_of,
)
from finetune_trainer.data.formats.split_answers import PREFIX, with_answers_joined
from finetune_trainer.data.formats.unused_columns import UnusedColumns
from finetune_trainer.data.formats.vendor_rows import from_vendor_format
from finetune_trainer.data.readers.interface import Row


class ExampleReader:
    """Makes examples of one source's rows. It detects their format, and refuses a row that would be misread."""

    fixed_format: str | None = None  # of a method that takes one kind of row
    is_for_a_stored_run = False  # of an earlier release, whose repair must not be refused for what was allowed then

    def __init__(
        self,
        field: str,
        source: Source,
        is_derived_from: Callable[[str], bool] = lambda _: False,
        images: ImagePlacer | None = None,
    ) -> None:
        source = source.model_copy(update={"format": self.fixed_format or source.format})
        self._field, self._source, self._images = field, source, images or ImagePlacer()
        self.columns = Columns(source, takes_images=not self._images.why_no_images)
        self.format: str = source.format
        self._is_detected = source.format == "auto"
        self.unused = UnusedColumns(self.columns, is_derived_from)
        self._labels = Labels(field, self.columns, is_derived_from)
        self._has_texts_as_messages = False
        self._invalid_history: tuple[str, Any] | None = None  # the first that is no list of turns: where, and what
        self._lacks_answers: bool | None = None  # of all conversations so far

    def read(self, rows: Iterable[Row]) -> Iterator[tuple[str, Any]]:
        where, row = "", Json()
        for where, stored in rows:
            row = from_vendor_format(stored)
            if self.format == "auto":
                self.format = self._detect(where, row)
                if self.format == "chat" and not self.is_for_a_stored_run and self._sole_text(where, row) is not None:
                    self.format, self._has_texts_as_messages = "text", True
            example = self._example(where, row)
            self.unused.inspect(row)
            yield where, example
        self._check_labels(where, row)
        if self._invalid_history and self.columns.was_taken("history"):
            raise _no_history(*self._invalid_history)  # other rows have turns there, so this one's would be lost
        if self._lacks_answers:
            self._refuse_other_tasks(where, row)
        if row and not self.columns.needs_answers and self.format in ("promptCompletion", "alpaca"):
            self._refuse_overlooked_answers(where, row, "output" if self.format == "alpaca" else "completion")
        if row and (named := self._source.columns.images) and not self.columns.was_taken("images"):
            raise bad(
                f'{self._field}.columns.images is "{named}", and no row has an image there. The last row has '
                f"{quoted_names(row)}.{did_you_mean(named, row)}"
            )

    def _detect(self, where: str, row: Json) -> str:
        if kind := self.columns.format_of(row) or self.columns.format_of(dict.fromkeys(row, "")):
            return kind
        self.columns.adopt_fallback_names(row, "prompt", "completion")
        if kind := self.columns.format_of(row):
            return kind
        apart = {name: "" for name in row if normalized_name(name) != "context"}
        if not self.columns.needs_answers:
            if not self.columns.format_of_a_question(row):
                self.columns.adopt_fallback_names(row, "prompt")
            kind = self.columns.format_of_a_question(row)
            if kind and (len(apart) == len(row) or "prompt" in map(normalized_name, row)):
                return kind
        if kind or self.columns.format_of(apart):
            raise bad(
                f"{where} has the columns {quoted_names(row)}, and the question may make no sense without the "
                f"context. To put that after it, set {self._field}.columns to {{prompt: question, input: context}}; to "
                "leave it out, name only the prompt."
            )
        has_a_question = bool(self.columns.format_of_a_question(row))
        raise bad(
            f"{where} has the columns {quoted_names(row)}, which are none of: messages; prompt and completion; "
            f"instruction and output; chosen and rejected; text. Say which is which in {self._field}.columns, like "
            f"{{prompt: ticket, completion: reply}}, or join several in {self._field}.derive, like "
            "{prompt: '{{ context }} {{ question }}'}."
            + " If the rows have no answers, dataset.teacher can write them."
            * has_a_question
        )

    def _refuse_overlooked_answers(self, where: str, row: Json, column: str) -> None:
        """A teacher would be paid to write them all again."""
        if self.columns.was_taken(column):
            return
        if named := getattr(self._source.columns, column):
            raise bad(
                f'{self._field}.columns.{column} is "{named}", and no row has an answer there, so the teacher would '
                f"write them all. The last row has {quoted_names(row)}. Correct or remove it."
            )
        if self._labels.are_classes:
            raise bad(
                f'{where} has a "label" and no answer. If that is its answer, set {self._field}.columns.{column} to '
                f"label. To have the teacher answer every row, set {self._field}.derive to {{label: 'true'}}."
            )

    def _refuse_other_tasks(self, where: str, row: Json) -> None:
        """ms-swift's rows for a classifier, an embedding model or a reranker."""
        if "positive_messages" in row:
            raise bad(
                f'{where} has "positive_messages", as the rows for an embedding model or a reranker do, and no method '
                "trains those. To teach answers, end each row's messages with an assistant's turn."
            )
        if label := self.columns.find(row, "label"):
            raise bad(
                f'{where} has a "{label}" and no answer, as the rows for a classifier do. To have the model answer '
                f"with the label, set {self._field}.columns to {{prompt: {self.columns.find(row, 'messages')}}} and "
                f"{self._field}.derive to {{completion: '{{{{ {label} }}}}'}}."
            )

    def _example(self, where: str, row: Json) -> Any:
        """An Example, unless another method's reader takes this one's place."""
        if self.format == "text":
            return self._with_settings(where, row, self._with_its_label(where, row, Text(self._plain_text(where, row))))
        system, tools = self._system(where, row), self._tools(where, row)
        example: Example
        if self.format == "chat":
            example = Chat(read_messages(where, self._required(where, row, "messages")), tools, system)
            if self._lacks_answers is not False:
                self._lacks_answers = all(each["role"] != "assistant" for each in example.messages)
        elif self.format == "alpaca":
            example = self._alpaca(where, row, "output", system)
        elif self.format == "preference":
            example = self._preference(where, row, "chosen", system, tools)
        else:
            example = self._completion(where, self._prompt(where, row), row, "completion", system, tools)
        return self._with_settings(where, row, self._with_its_label(where, row, example))

    def _with_its_label(self, where: str, row: Json, example: Example) -> Example:
        if isinstance(example, Text) or self.format == "preference":
            return example
        answer = example.completion if isinstance(example, PromptCompletion) else example.messages[-1]["content"]
        is_bad = self._labels.marks_as_bad(where, row, answer, is_for_a_stored_run=self.is_for_a_stored_run)
        return replace(example, is_marked_bad=True) if is_bad else example

    def _check_labels(self, where: str, row: Json) -> None:
        """Comes after the last row."""
        if not self.is_for_a_stored_run:
            self._labels.refuse_ambiguous()

    def _plain_text(self, where: str, row: Json) -> str:
        if not self._has_texts_as_messages:
            return self._text(where, row, "text")
        if (text := self._sole_text(where, row)) is None:
            raise bad(
                f"{where} is a conversation, and the first row is a plain text, given as an assistant's only message. "
                f"Put each kind into a file of its own, or set {self._field}.format to chat."
            )
        return text

    def _sole_text(self, where: str, row: Json) -> str | None:
        """ms-swift's rows for pre-training have a plain text as an assistant's only message."""
        first, *rest = read_messages(where, self._required(where, row, "messages"))
        is_lone = not rest and first.keys() == {"role", "content"} and not self._system(where, row)
        return first["content"] if is_lone and first["role"] == "assistant" else None

    def _with_history(self, where: str, row: Json, example: PromptCompletion | Chat) -> PromptCompletion | Chat:
        """A column of that name with anything but earlier turns, such as a patient's history, is left alone."""
        if is_missing(value := self.columns.lookup(row, "history")) or value == "":
            return example
        if (history := read_history(where, value)) is None:
            self._invalid_history = self._invalid_history or (where, value)
            return example
        self.columns.take(row, "history")
        chat = as_chat(example)
        if all(each in chat.messages for each in history):
            return example
        systems = [each for each in chat.messages[:1] if each["role"] == "system"]
        messages = [*systems, *history, *chat.messages[len(systems) :]]
        # As beside an instruction, the earlier answers are learned too, unless the prompt has answers of its own.
        has_answers = any(each["role"] == "assistant" for each in chat.messages[: chat.prompt_turns])
        return replace(chat, messages=messages, prompt_turns=(chat.prompt_turns + len(history)) * has_answers)

    def _with_images(self, where: str, row: Json, example: Any) -> Any:
        cell = self.columns.take(row, "images")
        keys = {IMAGE_PARTS, "images"} if self.columns.takes_images else {IMAGE_PARTS}
        in_messages = isinstance(example, Chat) and not all(map(keys.isdisjoint, example.messages))
        if not (in_messages or cells_of(cell)):
            return example
        if isinstance(example, Text):
            raise bad(f"{where} has an image beside a plain text. Give it a prompt and a completion, or messages.")
        chat = as_chat(example)
        messages, images = self._images.place(where, chat.messages, cell)
        return replace(chat, messages=messages, images=images)

    def _with_settings(self, where: str, row: Json, example: Any) -> Any:
        example = self._with_images(where, row, example)
        self._check_tags(where, row, example)
        if isinstance(example, Chat):
            self.unused.inspect_turns(example.messages)
        if isinstance(example, Text) or not (value := self.columns.take(row, "chat_template_kwargs")):
            return example
        if not isinstance(arguments := decode_json(value), dict):
            raise bad(f'{where} has {excerpt(value)} for "chat_template_kwargs", where a JSON object is needed.')
        return replace(example, template_args=without_nulls(arguments))

    def _check_tags(self, where: str, row: Json, example: Example) -> None:
        if isinstance(example, PromptCompletion) and "<" not in example.prompt and "<" not in example.completion:
            return  # most rows, for which the rest would take much of prepare's time
        if self.is_for_a_stored_run or str(self.columns.take(row, "literal_tags")).strip().lower() in ("true", "1"):
            return
        chat = Chat([{"role": "assistant", "content": example.text}]) if isinstance(example, Text) else as_chat(example)
        refuse_unfilled_tags(self._field, where, row, chat, self._images.why_no_images)

    def _system(self, where: str, row: Json) -> str | None:
        value = self.columns.take(row, "system")
        return None if is_missing(value) else read_system(where, f'"{self.columns.name_of("system")}"', value)

    def _tools(self, where: str, row: Json) -> list[Json] | None:
        return read_tools(where, self.columns.take(row, "tools"))

    def _prompt(self, where: str, row: Json) -> Any:
        """Messages, or a text with its input."""
        prompt = turns_in_text(self._required(where, row, "prompt"))
        if isinstance(prompt, list) or not isinstance(self.columns.lookup(row, "input"), str | int | float):
            return prompt
        prompt, context = self._text(where, row, "prompt"), self._input(where, row)
        is_repeated = len(context.split()) > 1 and context.strip() in prompt
        return f"{prompt}\n\n{context}" if context.strip() and context != prompt and not is_repeated else prompt

    def _completion(
        self, where: str, prompt: Any, row: Json, column: str, system: str | None, tools: list[Json] | None
    ) -> Example:
        return self._with_history(where, row, self._answered(where, prompt, row, column, system, tools))

    def _answered(
        self, where: str, prompt: Any, row: Json, column: str, system: str | None, tools: list[Json] | None
    ) -> PromptCompletion | Chat:
        completion = self._required(where, row, column)
        if isinstance(completion, list) and completion and not any(isinstance(each, dict) for each in completion):
            name = self.columns.find(row, column)
            raise bad(
                f'{where} has {excerpt(completion)} for "{name}", where one answer is needed. To learn the first, set '
                f"{self._field}.derive to {{{name}: '{{{{ {name}[0] }}}}'}}; to learn the list, leave out the [0]."
            )
        # After a plain prompt, such text may be the answer itself, of a model that is to write dialogues.
        if isinstance(turns := turns_in_text(completion), list) and turns is not completion:
            is_reply = isinstance(prompt, list) or len(turns) == 1 or any(each["content"] == prompt for each in turns)
            completion = turns if is_reply else completion
        if not isinstance(prompt, list) and not is_turns(completion):
            question = as_text(where, f'"{self.columns.name_of("prompt")}"', prompt)
            if not tools:
                return PromptCompletion(question, self._text(where, row, column), system)
        before, after = turns_of(where, "user", prompt), turns_of(where, "assistant", completion)
        if after[0]["role"] != "assistant" and _repeats(before, after):
            systems = [each for each in before if each["role"] == "system" and each not in after]
            return Chat(systems + after, tools, system, prompt_turns=len(systems) + last_answers_start(after))
        if before[-1]["role"] == "assistant":  # it begins the answer, unless it is the answer once more
            *before, start = before
            is_repeated = start["content"].strip() == after[0]["content"].strip()
            turns = after if is_repeated else with_answers_joined(where, [start | {PREFIX: True}, *after])
            before, after = (before, turns) if len(turns) == len(after) else ([*before, start], after)
        return Chat(before + after, tools, system, prompt_turns=len(before))

    def _alpaca(self, where: str, row: Json, column: str, system: str | None) -> Example:
        self._required(where, row, "instruction")
        return self._instruction(where, row, self._text(where, row, column), system)

    def _instruction(self, where: str, row: Json, answer: str, system: str | None) -> PromptCompletion | Chat:
        instruction, context = self._text(where, row, "instruction"), self._input(where, row)
        prompt = f"{instruction}\n\n{context}" if context else instruction
        history = decode_list(self.columns.take(row, "history"))
        if history and not is_missing(history) and read_history(where, history) is None:
            raise _no_history(where, history)
        example: PromptCompletion | Chat = PromptCompletion(
            prompt, answer, system, plain_prompt=alpaca_prompt(instruction, context)
        )
        if tools := self._tools(where, row):
            example = replace(as_chat(example), tools=tools)
        return self._with_history(where, row, example)

    def _preference(self, where: str, row: Json, side: str, system: str | None, tools: list[Json] | None) -> Example:
        """The row with its chosen or its rejected answer."""
        lookup, answer = self.columns.lookup, turns_in_text(self._required(where, row, side))
        if lookup(row, "prompt"):
            return self._completion(where, self._prompt(where, row), row, side, system, tools)
        if lookup(row, "messages"):
            return self._completion(where, self._before_the_chosen(where, row), row, side, system, tools)
        if isinstance(answer, list) and len(answer) > 1:
            return self._completion(where, answer, row, side, system, tools)
        if lookup(row, "instruction"):
            return self._alpaca(where, row, side, system)
        if lookup(row, "input"):
            return self._completion(where, self.columns.take(row, "input"), row, side, system, tools)
        if any(lookup(row, column) is not None for column in ("prompt", "instruction", "input")):
            return self._completion(where, "", row, side, system, tools)
        text = self._text(where, row, side)
        return Text(f"{system}\n\n{text}" if system else text)

    def _before_the_chosen(self, where: str, row: Json) -> Any:
        """A pair's conversation, less its last turn if that is the chosen answer."""
        if not isinstance(given := decode_list(self.columns.take(row, "messages")), list):
            return given
        messages, chosen = read_messages(where, given), turns_in_text(self.columns.lookup(row, "chosen"))
        ends_with_it = chosen and messages[-1]["content"] == turns_of(where, "assistant", chosen)[-1]["content"]
        return given[:-1] if ends_with_it and len(given) > 1 and messages[-1]["role"] == "assistant" else given

    def _required(self, where: str, row: Json, column: str) -> Any:
        value = self.columns.take(row, column)
        if column in ("completion", "output") and not self.columns.needs_answers and is_missing(value):
            return ""
        if value is not None:
            return value
        name = self.columns.name_of(column)
        if name in row:
            raise bad(f'{where} has null for "{name}". Fill it in, or remove the row.')
        if self._is_detected and (other := self.columns.format_of(row)) not in (None, self.format):
            raise bad(
                f'{where} has no "{name}": it is a {other} row, and the first was a {self.format} row. Put each kind '
                "into a file of its own, and list both in dataset.sources."
            )
        raise bad(
            f'{where} has no "{name}". It has {quoted_names(row)}; set {self._field}.columns.{column} if one of those '
            f"is meant.{did_you_mean(name, row)}"
        )

    def _text(self, where: str, row: Json, column: str) -> str:
        return as_text(where, f'"{self.columns.name_of(column)}"', self._required(where, row, column))

    def _input(self, where: str, row: Json) -> str:
        return "" if is_missing(self.columns.take(row, "input")) else self._text(where, row, "input")


def _no_history(where: str, value: Any) -> JobError:
    return bad(f'{where} has {excerpt(value)} for "history", where a list of [question, answer] is needed.')


def _repeats(prompt: list[Json], answer: list[Json]) -> bool:
    """Whether the answer holds the conversation that led to it."""
    question = next((each["content"].strip() for each in prompt if each["role"] == "user"), "")
    return any(question in each["content"] for each in answer if each["role"] != "assistant")
