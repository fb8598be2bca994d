"""CSV and TSV, as spreadsheets save them."""

import csv
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from finetune_api.base import Json
from finetune_trainer.data.readers.opening import MAX_ROW_CHARACTERS, bad, lines_of, open_text

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 30
csv.field_size_limit(MAX_ROW_CHARACTERS)


def delimited_rows(
    path: Path, subject: str, is_header: Callable[[list[str]], bool], *, tabs: bool
) -> Iterator[tuple[str, Json]]:
    with open_text(path, subject) as file:
        lines = lines_of(file, subject)
        head = list(itertools.islice(lines, _HEADER_WITHIN_LINES))
        skipped, delimiter = _find_header(head, is_header, "\t,;|" if tabs else _DELIMITERS)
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
                    header = _checked_header(where, cells)
                elif any(cell.strip() for cell in cells) and [cell.strip() for cell in cells] != header:
                    if any(cell.strip() for cell in cells[len(header) :]):
                        raise bad(
                            f"{where} has {len(cells)} cells, and the header {len(header)}. Put quotes around text "
                            f"that has {delimiter!r} in it."
                        )
                    yield where, dict(zip(header, cells, strict=False))
                where = f"{subject} line {skipped + reader.line_num + 1}"
        except csv.Error as error:
            cure = 'Put quotes around the whole cell, and write each quote within it as "".'
            raise bad(f"{where} is no CSV: {error}. {cure}") from error


def _find_header(head: list[str], is_header: Callable[[list[str]], bool], delimiters: str) -> tuple[int, str]:
    """The first line with the columns that are needed, under any title. Else the widest, for the error to show."""
    best, widest = (0, delimiters[0]), 0
    for index, line in enumerate(head):
        for delimiter in sorted(delimiters, key=lambda each: -line.count(each)):
            cells = next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True), [])
            if is_header(cells):
                return index, delimiter
            if index < 5 and (width := sum(map(bool, cells))) > widest and (widest < 2):
                best, widest = (index, delimiter), width
    return best


def _checked_header(where: str, cells: list[str]) -> list[str]:
    header = [cell.strip() for cell in cells]
    names = [name.casefold() for name in header if name]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise bad(f'{where} has two columns named "{twice}". Rename one.')
    return header


def _pads_its_cells(header: list[str], delimiter: str) -> bool:
    """A completion may well begin with a space, so spaces are dropped only if the header has them too."""
    return any(f"{delimiter} " in line for line in header)


def _quotes_properly(path: Path, subject: str) -> bool:
    """Many TSV files know no quoting, and there a cell may simply begin with a quote."""
    with open_text(path, subject) as file:
        try:
            for _ in csv.reader(lines_of(file, subject), delimiter="\t", strict=True):
                pass
        except csv.Error:
            return False
    return True
