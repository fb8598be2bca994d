"""The cells of a workbook's sheets, a row at a time.

openpyxl's own streaming hides three things that would be misread: merged cells, a formula that was never calculated,
and escapes in text. So its parts are used directly, which is why its version is pinned.
"""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.escape import unescape

from finetune_api.quantities import GIB, MIB
from finetune_trainer.data.errors import bad
from finetune_trainer.data.limits import each_within_memory, memory_limit
from finetune_trainer.patches.openpyxl import FORMULA_TAG, VALUE_TAG, CellParser, WorkbookReader, open_sheet_xml

MAX_WORKBOOK_BYTES = GIB  # of memory, for the texts that its sheets share
_ROW_BYTES = 128 * MIB
_DIGITS = 15  # what Excel keeps of a number
_MERGED_RANGE = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)[\"']")
_CALCULATED_ON_OPENING = re.compile(rb"fullCalcOnLoad=[\"'](1|true)")
_LITERALS_IN_A_FORMAT = re.compile(r'"[^"]*"|\\.|\[[^]]*\]')


@dataclass(frozen=True)
class Unreadable:
    """A cell with no value. That is an error only in a column that is used."""

    what: str
    cure: str


Cells = dict[int, str | int | float | bool | Unreadable]  # by the column's number; blank ones are left out
_NEVER_CALCULATED = Unreadable(
    "a formula that was never calculated",
    "Open the workbook in Excel or LibreOffice, recalculate it and save it; if it is text that begins with =, store it "
    "as text.",
)


def open_sheets(archive: zipfile.ZipFile, subject: str) -> list["Sheet"]:
    with _naming_faults(subject), memory_limit(MAX_WORKBOOK_BYTES), warnings.catch_warnings(action="ignore"):
        reader = WorkbookReader(archive)
        reader.read()
        has_placeholders = bool(_CALCULATED_ON_OPENING.search(archive.read("xl/workbook.xml")))
    if not reader.wb.worksheets:
        raise bad(f"{subject} has no sheet that can be read. Save it as an Excel Workbook, not as Strict Open XML.")
    return [Sheet(each, subject, has_placeholders) for each in reader.wb.worksheets]


class Sheet:
    def __init__(self, worksheet: Any, workbook_subject: str, has_placeholders: bool) -> None:
        self._worksheet, self._has_placeholders = worksheet, has_placeholders
        self.title: str = worksheet.title
        self.is_visible: bool = worksheet.sheet_state == "visible"
        self.subject = f'{workbook_subject} sheet "{self.title}"'

    def rows(self) -> Iterator[tuple[int, Cells]]:
        """Each row that is not blank, with its number. A cell that is merged over several rows is in each of them."""
        with _naming_faults(self.subject), open_sheet_xml(self._worksheet) as source:
            merged: dict[int, tuple[int, Any]] = {}  # by column: the range's last row, and its value
            parser = _SheetParser(source, self._worksheet, self._has_placeholders)
            for number, parsed in each_within_memory(_ROW_BYTES, parser.parse()):
                cells = {each["column"]: value for each in parsed if not _is_blank(value := self._value_of(each))}
                merged = {column: each for column, each in merged.items() if each[0] >= number}
                from_above = {column: value for column, (_, value) in merged.items()}
                has_its_own = cells.keys() - from_above
                for column, value in cells.items():
                    if last_row := self._merged_down.get((number, column)):
                        merged[column] = last_row, value
                if has_its_own:
                    yield number, cells | from_above

    @cached_property
    def _merged_down(self) -> dict[tuple[int, int], int]:
        """Each range's last row, by its first row and column. They follow the cells, so the XML is searched first."""
        ranges, tail = {}, b""
        with open_sheet_xml(self._worksheet) as source, memory_limit(MAX_WORKBOOK_BYTES):
            while chunk := source.read(MIB):
                for reference in _MERGED_RANGE.findall(tail + chunk) if b"mergeCell" in tail + chunk else ():
                    column, first_row, _, last_row = map(int, range_boundaries(reference.decode()))  # type: ignore[arg-type]
                    ranges[first_row, column] = last_row
                tail = chunk[-100:]
        return ranges

    def _value_of(self, parsed: dict[str, Any]) -> Any:
        value = parsed["value"]
        if value is None or isinstance(value, bool | Unreadable):
            return value
        if parsed["data_type"] == "e":
            return Unreadable(
                f"the error {value}", "Mend that cell; if it is text that begins with = or -, store it as text."
            )
        if isinstance(value, str):
            return _unescaped(value)
        if not isinstance(value, int | float):
            return _time(value)
        number_format = ReadOnlyCell(self._worksheet, **parsed).number_format if parsed["style_id"] else "General"
        return _number(value, _LITERALS_IN_A_FORMAT.sub("", number_format))


class _SheetParser(CellParser):
    def __init__(self, source: Any, worksheet: Any, has_placeholders: bool) -> None:
        super().__init__(source, worksheet)
        self._has_placeholders = has_placeholders

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell: dict[str, Any] = super().parse_cell(element)
        return cell | {"value": _NEVER_CALCULATED} if self._lacks_its_result(element) else cell

    def _lacks_its_result(self, cell: Element) -> bool:
        """Programs that write formulas leave the result out, or put 0 and ask Excel to calculate on opening."""
        if cell.find(FORMULA_TAG) is None:
            return False
        result = cell.findtext(VALUE_TAG)
        is_empty_text = result == "" and cell.get("t") == "str"
        return (not result and not is_empty_text) or (result == "0" and self._has_placeholders)


@contextmanager
def _naming_faults(subject: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, ParseError, ValueError, TypeError, LookupError, ArithmeticError) as error:
        if isinstance(error, MemoryError) or "out of memory" in str(error):  # expat's words
            raise bad(f"{subject} needs too much memory to unpack. Save its rows as CSV.") from None
        cause = error.__cause__ or error
        raise bad(f"{subject} is damaged: {str(cause)[:200]}. Open it in a spreadsheet, and save it again.") from error


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _unescaped(text: str) -> str:
    """Line breaks become \\n, as in a text file."""
    if "_x" in text:  # a character beyond 16 bits is escaped as two halves
        text = unescape(text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _number(value: float, number_format: str) -> str | int | float:
    """The stored value, unless the format changes what it says: a percentage, or a code with leading zeros."""
    exact = Decimal(f"{value:.{_DIGITS}g}") if isinstance(value, float) else Decimal(value)
    if "%" in number_format:
        return f"{(exact * 100).normalize():f}%"
    if exact != exact.to_integral_value():
        return float(exact)
    return str(int(exact)).zfill(len(number_format)) if re.fullmatch("00+", number_format) else int(exact)


def _time(value: datetime.datetime | datetime.date | datetime.time | datetime.timedelta) -> str:
    """In ISO's order, since how a date is shown depends on the reader's country."""
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(abs(round(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return re.sub(r"(\.\d{3})000$", r"\1", str(value))
