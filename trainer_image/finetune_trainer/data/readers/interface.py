"""What a reader is told about the columns, and what it gives."""

from collections.abc import Callable, Iterator
from typing import Protocol

from finetune_api.base import Json

Row = tuple[str, Json]  # with the words that point the user to it
UNREAD_FILES = b""  # in place of the values of an unused column that holds files
ImageReference = str | bytes  # a path or a URI, or else the file's content
Splits = dict[str, Callable[[], Iterator[Row]]]


class ColumnSelection(Protocol):
    """Tells a reader which columns matter, so that it can find a header and leave the others undecoded."""

    def name_of(self, column: str) -> str:
        """The user's name for a column of ours."""

    def is_used(self, name: str) -> bool:
        """Whether the column's values are needed."""

    def is_known(self, name: str) -> bool:
        """Whether the name has a meaning, and so marks a header."""

    def are_enough(self, names: list[str]) -> bool:
        """Whether these columns make a row."""
