"""Finds the columns that no row is made from, though they look like something that the model should see."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from finetune_api.base import Json
from finetune_trainer.data.cells import normalized_name
from finetune_trainer.data.formats.columns import Columns
from finetune_trainer.data.formats.image_references import looks_like_an_image
from finetune_trainer.data.formats.turn_flags import ignored_flags
from finetune_trainer.data.readers.interface import UNREAD_FILES

_GIVEN_WITH_A_QUESTION = frozenset(
    """
    context contexts passage document documents article paragraph evidence background schema table attachments
    choices options image images img photo photos picture pictures screenshot audio audios video videos
    """.split()  # noqa: SIM905
)
_INPUT_NAMES = _GIVEN_WITH_A_QUESTION | frozenset(
    """
    input inputs question query instruction prompt problem subject body history system systemprompt
    reasoning reasoningcontent thinking thought rationale cot complexcot
    answer response completion output solution messages conversations tools objects
    """.split()  # noqa: SIM905
)
_OPTION = re.compile(r"[a-e]|op[a-e]|(option|choice|ending)[a-e0-5]")  # of a question with several to choose from
_ABOUT_THE_ROW = ("rejected", "source", "license", "licence", "url", "meta", "extrainfo", "note", "comment", "category")
_PROSE_WORDS = 6
_ALL_VALUES_UP_TO, _THEN_EVERY = 200, 101
_MOST_COLUMNS, _MOST_FLAGS = 1000, 8


class UnusedColumns:
    def __init__(self, columns: Columns, is_derived_from: Callable[[str], bool]) -> None:
        self._columns, self._is_derived_from = columns, is_derived_from
        self._likely_inputs: dict[str, None] = {}
        self._seen: dict[str, int] = {}
        self.flags: dict[str, None] = {}  # of turns, each as a phrase

    @property
    def names(self) -> list[str]:
        return [name for name in self._likely_inputs if name not in self._columns.taken]

    def inspect(self, row: Json) -> None:
        """Notes the unused columns of a row that has been read. A sample of each column's values is enough."""
        for name, value in row.items():
            if name in self._likely_inputs or value == "" or not self._is_sampled(name):
                continue
            if name in self._columns.taken:
                self._likely_inputs |= dict.fromkeys(f"{name}[].{key}" for key in self._unread_keys(value))
            elif self._is_derived_from(name) or normalized_name(name) == "label":
                continue
            elif self._looks_like_input(name, value) and not self._repeats_the_row(value, row):
                self._likely_inputs[name] = None

    def inspect_turns(self, messages: list[Json]) -> None:
        """Notes the ignored flags of every row, since a single one may mark an answer that must not be learned."""
        for message in messages:
            if len(message) > 2 and len(self.flags) < _MOST_FLAGS:
                self.flags |= dict.fromkeys(ignored_flags(message))

    def _unread_keys(self, messages: Any) -> Iterator[str]:
        read = {"images"} if self._columns.takes_images else set()
        for message in messages if isinstance(messages, list) else ():
            if isinstance(message, dict) and message.keys() & {"role", "from"}:
                yield from (key for key in message.keys() - read if message[key] and is_given_with_a_question(key))

    def _is_sampled(self, name: str) -> bool:
        if name not in self._seen and len(self._seen) >= _MOST_COLUMNS:
            return False
        count = self._seen[name] = self._seen.get(name, 0) + 1
        return count <= _ALL_VALUES_UP_TO or count % _THEN_EVERY == 0

    def _looks_like_input(self, name: str, value: Any) -> bool:
        plain = normalized_name(name)
        is_named_so = plain in _INPUT_NAMES or bool(_OPTION.fullmatch(plain))
        if value is None:  # a table's other columns are not decoded
            return is_named_so and not self._columns.is_used(name)
        if value == UNREAD_FILES or (self._columns.takes_images and any(map(looks_like_an_image, _texts_in(value)))):
            return True
        if is_named_so:
            return value not in ("", [], {})
        is_prose = isinstance(value, str) and len(value.split(maxsplit=_PROSE_WORDS)) >= _PROSE_WORDS
        is_an_object = isinstance(value, dict) and any(value.values())
        return (is_prose or is_an_object) and not any(word in plain for word in _ABOUT_THE_ROW)

    def _repeats_the_row(self, value: Any, row: Json) -> bool:
        """Many data sets have the same text twice, as messages and as a prompt or a formatted text."""
        used = [each for name in self._columns.taken for each in _texts_in(row.get(name))]
        texts, whole = list(_texts_in(value)), "\n".join(used)
        return any(len(each) > 1 for each in texts) and (
            all(each in whole for each in texts) or all(each in texts[0] for each in used)
        )


def is_given_with_a_question(name: str) -> bool:
    return normalized_name(name) in _GIVEN_WITH_A_QUESTION


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value.strip()
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, dict):
        yield from _texts_in([item for key, item in value.items() if key not in ("role", "from", "type")])
