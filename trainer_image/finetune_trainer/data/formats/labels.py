"""A row's label, which marks a bad answer in the rows for KTO, and is a class in others."""

from collections.abc import Callable

from finetune_api.base import Json
from finetune_trainer.data.cells import normalized_name
from finetune_trainer.data.errors import bad
from finetune_trainer.data.formats.columns import Columns

_BAD = ("false", "undesirable")
_BAD_TAGS = (*_BAD, "0", "0.0")
_BAD_OR_A_CLASS = ("0", "0.0", "-1", "-1.0", "no", "bad", "rejected")
GOOD = ("true", "desirable", "1", "1.0", "yes", "good", "chosen")
BAD = (*_BAD, *_BAD_OR_A_CLASS)
_GOOD_OR_BAD = {*GOOD, *BAD, "none", ""}


class Labels:
    """Reads the labels of one source's rows."""

    def __init__(self, field: str, columns: Columns, is_derived_from: Callable[[str], bool]) -> None:
        self._field, self._columns, self._is_derived_from = field, columns, is_derived_from
        self._ambiguous: tuple[str, str, str] | None = None  # the first: its row, column and value
        self.are_classes = False

    def marks_as_bad(self, where: str, row: Json, answer: str) -> bool:
        """A label that an answer is derived from is a class, and does not mark the answer as bad."""
        names = [name for name in self._columns.names_in(row, "label") if not self._is_derived_from(name)]
        values = {name: str(row[name]).strip().lower() for name in names}
        if tags := [value for name, value in values.items() if normalized_name(name) != "label" and value != "none"]:
            return any(each in _BAD_TAGS for each in tags) or any(each in _BAD for each in values.values())
        for name, value in values.items():
            self.are_classes = self.are_classes or value not in _GOOD_OR_BAD
            if value in _BAD_OR_A_CLASS and value != answer.strip().lower():
                self._ambiguous = self._ambiguous or (where, name, str(row[name]).strip())
        return any(each in _BAD for each in values.values())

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
