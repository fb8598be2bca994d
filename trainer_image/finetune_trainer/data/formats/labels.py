"""A row's label, which marks a bad answer in the rows for KTO, and is a class in others."""

import json
from collections.abc import Callable
from typing import Any

from finetune_api.base import Json
from finetune_trainer.data.cells import is_missing, normalized_name
from finetune_trainer.data.errors import bad, excerpt
from finetune_trainer.data.formats.columns import Columns

_BAD = ("false", "undesirable")
_BAD_TAGS_OF_STORED_RUNS = (*_BAD, "0", "0.0")
_THUMBS_UP = ("up", "thumbs up", "thumb up", "like", "\N{THUMBS UP SIGN}")
_THUMBS_DOWN = ("down", "thumbs down", "thumb down", "dislike", "\N{THUMBS DOWN SIGN}")
_BAD_OR_A_CLASS = ("0", "0.0", "-1", "-1.0", "no", "bad", "rejected", *_THUMBS_DOWN)
_GOOD_OR_A_CLASS = ("true", "desirable", "1", "1.0", "+1", "yes", "good", "chosen", *_THUMBS_UP)
_GOOD_OR_BAD = {*_GOOD_OR_A_CLASS, *_BAD, *_BAD_OR_A_CLASS, "none", ""}
# The last of each are marks only in a column that is known to hold marks.
_MARKS = dict.fromkeys((*_GOOD_OR_A_CLASS, "y", "positive", "helpful", "correct"), True) | dict.fromkeys(
    (*_BAD, *_BAD_OR_A_CLASS, "n", "negative", "not helpful", "unhelpful", "incorrect", "wrong"), False
)
# An emoji may have a skin tone, or a selector that makes it colourful.
_PLAIN = dict.fromkeys([0xFE0F, *range(0x1F3FB, 0x1F400)], "") | {ord("_"): " "}


def _plain(value: Any) -> str:
    return str(value).translate(_PLAIN).strip().lower()


def is_marked_good(field: str, where: str, name: str, value: Any) -> bool | None:
    """What a cell of a column of marks says of its row's answer, or None if it is empty."""
    if is_missing(value) or not (mark := _plain(value)):
        return None
    if mark not in _MARKS:
        cell = f"row[{json.dumps(name, ensure_ascii=False)}]"
        raise bad(
            f'{where} has {excerpt(value)} for "{name}", where a mark is needed: true or false, 1 or 0, yes or no, '
            f"good or bad, up or down. For a scale, leave {field}.columns.label unset, and set {field}.derive to "
            f"""{{kto_tag: '{{{{ {cell} | float >= 4 if {cell} | trim else "" }}}}'}}."""
        )
    return _MARKS[mark]


class Labels:
    """Reads the labels of one source's rows."""

    def __init__(self, field: str, columns: Columns, is_derived_from: Callable[[str], bool]) -> None:
        self._field, self._columns, self._is_derived_from = field, columns, is_derived_from
        self._ambiguous: tuple[str, str, str] | None = None  # the first: its row, column and value
        self.are_classes = False

    def marks_as_bad(self, where: str, row: Json, answer: str, *, is_for_a_stored_run: bool) -> bool:
        """A label that an answer is derived from is a class, and does not mark the answer as bad."""
        names = [name for name in self._columns.names_in(row, "label") if not self._is_derived_from(name)]
        values = {name: _plain(row[name]) for name in names}
        if tags := [name for name in names if self._holds_marks(name) and values[name] != "none"]:
            has_a_bad_tag = any(
                values[name] in _BAD_TAGS_OF_STORED_RUNS
                if is_for_a_stored_run
                else is_marked_good(self._field, where, name, row[name]) is False
                for name in tags
            )
            return has_a_bad_tag or any(each in _BAD for each in values.values())
        for name, value in values.items():
            self.are_classes = self.are_classes or value not in _GOOD_OR_BAD
            if value in _BAD_OR_A_CLASS and value != _plain(answer):
                self._ambiguous = self._ambiguous or (where, name, str(row[name]).strip())
        return any(each in _BAD for each in values.values())

    def _holds_marks(self, name: str) -> bool:
        """A column that merely has the name label may hold classes."""
        return normalized_name(name) != "label" or self._columns.is_named("label")

    def refuse_ambiguous(self) -> None:
        """Refuses a 0 that may mean bad or a class. Call it after the last row, since a 2 shows that it is a class."""
        if self._ambiguous and not self.are_classes:
            where, name, value = self._ambiguous
            test = "| float > 0" if value[-1].isdigit() else f'!= "{value}"'
            raise bad(
                f'{where} has {value} for "{name}", which may mark a bad answer or be a class. To drop such rows, set '
                f"{self._field}.derive to {{kto_tag: '{{{{ {name} {test} }}}}'}}; to learn them, to "
                "{kto_tag: 'true'}."
            )
