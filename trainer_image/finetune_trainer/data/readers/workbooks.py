"""Excel's .xlsx: which sheets hold rows, and the rows below each one's header."""

import itertools
import re
import zipfile
from collections.abc import Iterator

from finetune_trainer.data.errors import bad
from finetune_trainer.data.limits import MAX_ROW_CHARACTERS, too_long
from finetune_trainer.data.readers.headers import HEADER_WITHIN_LINES, checked_header, find_header
from finetune_trainer.data.readers.interface import ColumnSelection, Row, Splits
from finetune_trainer.data.readers.listing import Skipped, split_named_by
from finetune_trainer.data.readers.sheets import Cells, Sheet, Unreadable, open_sheets


def sheet_splits(
    archive: zipfile.ZipFile, subject: str, columns: ColumnSelection, requested_split: str
) -> tuple[Splits, Skipped]:
    """A split for each visible sheet that has the needed columns. Two such may be months, or a draft and its copy."""
    tables = [table for sheet in open_sheets(archive, subject) if (table := _Table(sheet, columns)).names]
    visible = [table for table in tables if table.sheet.is_visible]
    if not visible:
        raise bad(f"{subject} has no visible sheet with anything on it.")
    # With none, the likeliest is read, so that the error can list its columns.
    chosen = [table for table in visible if table.has_rows] or [max(visible, key=lambda table: len(table.names))]
    skipped: Skipped = {}
    for table in tables:
        if table not in chosen and (table.sheet.is_visible or table.has_rows):
            why = "no rows with the needed columns" if table.sheet.is_visible else "hidden"
            skipped[f'sheet "{table.sheet.title}"'] = why
    splits: Splits = {}
    for number, table in enumerate(chosen, 1):
        name = re.sub(r"[^a-z0-9]+", "_", table.sheet.title.lower()).strip("_")
        while not name or name in splits:
            name = f"{name or 'sheet'}_{number}"
        splits[name] = table.rows
        if len(chosen) > 1 and not re.search(rf"\b{name}\b", requested_split) and not split_named_by(name):
            skipped[f'sheet "{table.sheet.title}"'] = f"split does not name {name}"
    return splits, skipped


class _Table:
    def __init__(self, sheet: Sheet, columns: ColumnSelection) -> None:
        self.sheet, self._columns = sheet, columns
        head = list(itertools.islice(sheet.rows(), HEADER_WITHIN_LINES))
        index = find_header([list(_names_in(cells).values()) for _, cells in head], columns)
        self._header_row, cells = head[index] if head else (0, {})
        self.names = _names_in(cells)  # by the column's number
        self.has_rows = index + 1 < len(head) and columns.are_enough(list(self.names.values()))

    def rows(self) -> Iterator[Row]:
        checked_header(f"{self.sheet.subject} row {self._header_row}", list(self.names.values()))
        used = {column for column, name in self.names.items() if self._columns.is_used(name)}
        known = {column: name for column, name in self.names.items() if self._columns.is_known(name)}
        for number, cells in self.sheet.rows():
            is_header = known and all(str(cells.get(column)).strip() == name for column, name in known.items())
            if number <= self._header_row or is_header or self.names.keys().isdisjoint(cells):
                continue
            where = f"{self.sheet.subject} row {number}"
            for column in used:
                if isinstance(cell := cells.get(column), Unreadable):
                    raise bad(f'{where} has {cell.what} for "{self.names[column]}". {cell.cure}')
            values = {name: cells.get(column, "") for column, name in self.names.items()}
            if sum(len(value) for value in values.values() if isinstance(value, str)) > MAX_ROW_CHARACTERS:
                raise too_long(where)
            yield where, {name: None if isinstance(value, Unreadable) else value for name, value in values.items()}


def _names_in(cells: Cells) -> dict[int, str]:
    return {column: str(cell).strip() for column, cell in sorted(cells.items()) if not isinstance(cell, Unreadable)}
