"""The private names of openpyxl that the trainer uses are still there, and each workaround is still needed."""

import io
import zipfile

from openpyxl import Workbook
from openpyxl.reader.strings import read_string_table
from openpyxl.worksheet._reader import WorkSheetParser
from openpyxl.xml.constants import SHEET_MAIN_NS

from finetune_trainer.patches.openpyxl import CellParser, WorkbookReader, open_sheet_xml


def test_a_sheet_is_parsed_without_keeping_its_rows_heights_as_openpyxl_does():
    book = Workbook()
    for number in (1, 2, 3):
        book.active.append([number])
        book.active.row_dimensions[number].height = 20
    book.save(file := io.BytesIO())
    (reader := WorkbookReader(zipfile.ZipFile(file))).read()
    (sheet,) = reader.wb.worksheets
    ours, theirs = CellParser(open_sheet_xml(sheet), sheet), WorkSheetParser(open_sheet_xml(sheet), [])
    for parser in (ours, theirs):
        assert [cells[0]["value"] for _, cells in parser.parse()] == [1, 2, 3]
    assert (len(ours.row_dimensions), len(theirs.row_dimensions)) == (1, 3)


def test_openpyxl_still_drops_the_escape_of_an_escape():
    table = f'<sst xmlns="{SHEET_MAIN_NS}"><si><t>_x005F_x000D_</t></si></sst>'
    assert read_string_table(io.BytesIO(table.encode())) == ["_x000D_"]
