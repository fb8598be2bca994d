"""Private names of openpyxl, and workarounds for it. Its public reader tells no formula without a result from 0."""

import zipfile
from typing import Any

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet._reader import FORMULA_TAG as FORMULA_TAG
from openpyxl.worksheet._reader import VALUE_TAG as VALUE_TAG
from openpyxl.worksheet._reader import WorkSheetParser
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse


def open_sheet_xml(worksheet: Any) -> Any:
    return worksheet._get_source()


class WorkbookReader(ExcelReader):
    """Reads only the values, from an archive that is open already and so within its limits."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive, self.valid_files = archive, archive.namelist()
        self.read_only = self.data_only = True
        self.keep_vba = self.keep_links = self.rich_text = False
        self.shared_strings: list[str] = []

    def read_strings(self) -> None:
        """openpyxl drops the escape of a literal _x000D_ here, after which it would pass for a line break."""
        manifest: Any = self.package
        if part := manifest.find(SHARED_STRINGS):
            with self.archive.open(part.PartName[1:]) as source:
                for _, node in iterparse(source):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        text = Text.from_tree(node)
                        self.shared_strings.append(text.content if text else "")
                        node.clear()

    def read_chartsheet(self, *_: object) -> None:
        """A chart holds no rows."""


class CellParser(WorkSheetParser):
    """Parses a sheet's XML into rows of cells, and keeps nothing of the rows that it has passed."""

    def __init__(self, source: Any, worksheet: Any) -> None:
        book = worksheet.parent
        super().__init__(
            source, worksheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats
        )

    def parse_row(self, row: Any) -> Any:
        self.row_dimensions.clear()  # it would keep each row's height
        return super().parse_row(row)

    def parse_extensions(self, element: Any) -> None:
        """They hold no values, and openpyxl would warn that it cannot save them."""
