"""CSV and TSV, as spreadsheets save them."""

import csv
import itertools
from collections.abc import Iterator
from typing import Any

from finetune_trainer.data.errors import bad
from finetune_trainer.data.limits import MAX_ROW_CHARACTERS, too_long
from finetune_trainer.data.readers.headers import HEADER_WITHIN_LINES, checked_header, find_header, repeats_header
from finetune_trainer.data.readers.interface import ColumnSelection, Row
from finetune_trainer.data.readers.opening import StoredFile, lines_of, open_text

_DELIMITERS = ",;\t|"
csv.field_size_limit(MAX_ROW_CHARACTERS)


def delimited_rows(path: StoredFile, subject: str, columns: ColumnSelection, *, tabs: bool) -> Iterator[Row]:
    with open_text(path, subject) as file:
        lines = lines_of(file, subject)
        head = list(itertools.islice(lines, HEADER_WITHIN_LINES))
        skipped, delimiter = _find_header(head, columns, "\t,;|" if tabs else _DELIMITERS)
        is_quoted = delimiter != "\t" or _quotes_properly(path, subject)
        reader = csv.reader(
            itertools.chain(head[skipped:], lines),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
            strict=True,
            skipinitialspace=_pads_its_cells(head[skipped : skipped + 1], delimiter),
        )
        header: list[str] | None = None
        where = f"{subject} line {skipped + 1}"
        try:
            for cells in reader:
                if header is None:
                    header = checked_header(where, cells)
                elif any(cell.strip() for cell in cells) and not repeats_header(cells, header):
                    if any(cell.strip() for cell in cells[len(header) :]):
                        raise bad(
                            f"{where} has {len(cells)} cells, and the header {len(header)}. Put quotes around text "
                            f"that has {delimiter!r} in it."
                        )
                    yield where, dict(zip(header, cells, strict=False))
                where = f"{subject} line {skipped + reader.line_num + 1}"
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(where) from error
            cure = 'Put quotes around the whole cell, and write each quote within it as "".'
            raise bad(f"{where} is no CSV: {error}. {cure}") from error


def _find_header(head: list[str], columns: ColumnSelection, delimiters: str) -> tuple[int, str]:
    """The header's index, and the delimiter."""
    readings = [
        (index, delimiter)
        for index, line in enumerate(head)
        for delimiter in sorted(delimiters, key=lambda each: -line.count(each))
    ]
    candidates = [
        next(csv.reader([head[index].rstrip("\n")], delimiter=delimiter, skipinitialspace=True), [])
        for index, delimiter in readings
    ]
    return readings[find_header(candidates, columns)] if head else (0, delimiters[0])


def _pads_its_cells(header: list[str], delimiter: str) -> bool:
    """A completion may well begin with a space, so spaces are dropped only if the header has them too."""
    return any(f"{delimiter} " in line for line in header)


def _quotes_properly(path: StoredFile, subject: str) -> bool:
    """Many TSV files know no quoting, and there a cell may simply begin with a quote."""
    tab_counts: set[int] = set()

    def lines(file: Any) -> Iterator[str]:
        for line in lines_of(file, subject):
            tab_counts.update([line.count("\t")] if line.strip() else [])
            yield line

    with open_text(path, subject) as file:
        try:
            rows = csv.reader(lines(file), delimiter="\t", strict=True)
            cells_over_lines = sum("\n" in cell for row in rows for cell in row)
        except csv.Error:
            return False
    return not cells_over_lines or len(tab_counts) > 1  # if every line is a whole row, two stray quotes have met
