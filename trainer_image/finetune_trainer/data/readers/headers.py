"""The row that names a table's columns, in a CSV file or on a sheet."""

from collections import Counter
from collections.abc import Sequence

from finetune_trainer.data.errors import bad
from finetune_trainer.data.readers.interface import ColumnSelection

HEADER_WITHIN_LINES = 30


def find_header(candidates: list[list[str]], columns: ColumnSelection) -> int:
    """The index of the first line with the needed columns, or else of the first wide one, for an error to show."""
    best, widest = 0, 0
    for index, cells in enumerate(candidates):
        names, width = [cell.strip() for cell in cells], sum(map(bool, cells))
        # One cell that reads "text", below a line as wide, is more likely a row than a header.
        if columns.are_enough(names) and (sum(map(columns.is_known, names)) > 1 or widest < max(2, width)):
            return index
        if width > widest and widest < 2:
            best, widest = index, width
    return best


def checked_header(where: str, cells: list[str]) -> list[str]:
    header = [cell.strip() for cell in cells]
    counts = Counter(name.casefold() for name in header if name)
    if twice := next((name for name, count in counts.items() if count > 1), None):
        raise bad(f'{where} has two columns named "{twice}". Rename one.')
    return header


def repeats_header(cells: Sequence[object], header: list[str]) -> bool:
    """Whether a row is the header once more, as where two exports were joined."""
    return str(cells[0]).strip() == header[0] and [str(cell).strip() for cell in cells] == header
