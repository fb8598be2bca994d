"""The user's columns under our names, and the kind of row that they make."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from finetune_api.base import Json
from finetune_api.spec.dataset import Source
from finetune_trainer.data.cells import normalized_name
from finetune_trainer.data.formats.vendor_rows import VENDOR_COLUMNS

# In the order in which they are tried: Alpaca sets also carry a text, and pairs a conversation.
NEEDS = {
    "preference": ("chosen",),
    "chat": ("messages",),
    "promptCompletion": ("prompt", "completion"),
    "alpaca": ("instruction", "output"),
    "text": ("text",),
}
_OPTIONAL = ("system", "tools", "input", "history", "rejected", "label", "chat_template_kwargs", "literal_tags")
# Of ms-swift's pairs, whose worse side may have inputs of its own.
_OF_THE_REJECTED = ("rejected_images", "rejected_tools")
_SYNONYMS = {
    "messages": ("conversations", "conversation"),
    "tools": ("functions",),
    "system": ("system_instruction", "system_prompt", "system_message"),
    "prompt": ("question", "input_text", "prompt_messages"),
    "completion": ("answer", "response", "output_text"),
    "output": ("response",),
    "chosen": ("preferred_output", "chosen_messages"),
    "rejected": ("non_preferred_output", "rejected_messages", "rejected_response"),
    "label": ("kto_tag",),
    "images": ("image",),
}
# ms-swift's names. They have other meanings too, so they count only in a row that is of no kind without them.
_FALLBACK_NAMES = {
    "prompt": {"query", "prompt", "input", "instruction", "question", "problem"},
    "completion": {"response", "answer", "output", "completion", "solution", "content"}
    | {"target", "targets", "answerkey", "answers"},
}


class Columns:
    """Finds a source's name for each column of ours, and notes which columns the rows were made from."""

    def __init__(self, source: Source, *, takes_images: bool = False) -> None:
        self._named: dict[str, str] = source.columns.as_written()
        self._format = source.format
        ours = {column for needs in NEEDS.values() for column in needs} | {*_OPTIONAL, *_OF_THE_REJECTED}
        self._spellings = {column: self._spellings_of(column) for column in ours}
        # A job that takes no images only warns of such a column, unless the user has named it.
        self.takes_images = takes_images or "images" in self._named
        self._spellings["images"] = self._spellings_of("images") if self.takes_images else set()
        self.taken: set[str] = set()  # the user's columns that have gone into some row
        self.group_by: str | None = None  # a further column whose values are needed
        self.needs_answers = True  # or else a teacher writes those that are missing
        self._names_for = lru_cache(maxsize=256)(self._names_among)

    def name_of(self, column: str) -> str:
        return self._named.get(column, column)

    def is_named(self, column: str) -> bool:
        """Whether the job says which of its columns that is."""
        return column in self._named

    def lookup(self, row: Json, column: str) -> Any:
        name = self.find(row, column)
        return None if name is None else row[name]

    def take(self, row: Json, column: str) -> Any:
        """A lookup whose value goes into the row."""
        if (name := self.find(row, column)) is None:
            return None
        self.taken.add(name)
        return row[name]

    def find(self, row: Json, column: str) -> str | None:
        """The first of the row's names for the column that has a value."""
        return next((name for name in self.names_in(row, column) if row[name] is not None), None)

    def was_taken(self, column: str) -> bool:
        return bool(self.names_in(dict.fromkeys(self.taken), column))

    def names_in(self, row: Json, column: str) -> list[str]:
        return self._names_for(tuple(row), column)

    def is_used(self, name: str) -> bool:
        """Beside a prompt, every column goes to the rewards."""
        is_grouped_by = self.group_by is not None and normalized_name(name) == normalized_name(self.group_by)
        return self._format == "prompt" or self.is_known(name) or name in VENDOR_COLUMNS or is_grouped_by

    def is_known(self, name: str) -> bool:
        fallback_names = () if self._named else _FALLBACK_NAMES.values()
        return any(normalized_name(name) in spellings for spellings in (*self._spellings.values(), *fallback_names))

    def adopt_fallback_names(self, row: Json, *columns: str) -> None:
        """Takes ms-swift's names for the columns, if the row has just one for each."""
        if found := self._fallback_names_in(row, columns):
            self._named = self._named | found
            self._spellings = {
                column: self._spellings_of(column) if names else names for column, names in self._spellings.items()
            }
            self._names_for.cache_clear()

    def are_enough(self, names: list[str]) -> bool:
        row = dict.fromkeys(names, "")
        kind = self.format_of(row)
        if not self.needs_answers and (self.format_of_a_question(row) or self._fallback_names_in(row, ["prompt"])):
            return True
        if kind in (None, "prompt") and self._fallback_names_in(row, ["prompt"] if kind else _FALLBACK_NAMES):
            return True
        if kind == "preference" and self._has(row, ["rejected"]):  # the chosen answer may be the row's own
            return True
        if kind == "prompt":
            return any(self._has(row, [column]) for column in ("prompt", "messages", "instruction"))
        return kind is not None and self._has(row, NEEDS[kind])

    def format_of(self, row: Json) -> str | None:
        if self._format != "auto":
            return self._format
        # What the user has mapped says what they mean, even if the row lacks it.
        meant = [kind for kind, needs in NEEDS.items() if any(column in self._named for column in needs)]
        found = [kind for kind, needs in NEEDS.items() if self._has(row, needs)]
        names = set(map(normalized_name, row))
        if "context" in names and "prompt" not in names:  # its question alone is no prompt
            found = [kind for kind in found if kind != "promptCompletion"]
        if "text" in found and "output" not in names and "output" not in self._named:  # a response yields to a text
            found = [kind for kind in found if kind != "alpaca"]
        if "rejected" in self._named or (meant == ["promptCompletion"] and found == ["preference"]):
            return "preference"
        return next(iter([kind for kind in meant if kind in found] or meant or found), None)

    def format_of_a_question(self, row: Json) -> str | None:
        """The kind of row that it would be with an answer."""
        kinds = (kind for kind in ("promptCompletion", "alpaca") if self.names_in(row, NEEDS[kind][0]))
        return next(kinds, None)

    def _fallback_names_in(self, row: Json, columns: Iterable[str]) -> dict[str, str]:
        found = {
            column: [name for name in row if normalized_name(name) in _FALLBACK_NAMES[column]] for column in columns
        }
        is_clear = all(len(names) == 1 for names in found.values()) and "context" not in map(normalized_name, row)
        is_open = self._named.keys() <= {"system", "tools", "images"}
        return {column: names[0] for column, names in found.items()} if is_clear and is_open else {}

    def _has(self, row: Json, columns: Iterable[str]) -> bool:
        return all(self.lookup(row, column) is not None for column in columns)

    def _names_among(self, names: tuple[str, ...], column: str) -> list[str]:
        spelled = [name for name in names if normalized_name(name) in self._spellings[column]]
        return sorted(spelled, key=lambda name: name != self.name_of(column))

    def _spellings_of(self, column: str) -> set[str]:
        if column in self._named:
            return {normalized_name(self._named[column])}
        # A column that the user has given another meaning does not keep its own too.
        mapped = set(map(normalized_name, self._named.values()))
        return set(map(normalized_name, (column, *_SYNONYMS.get(column, ())))) - mapped
