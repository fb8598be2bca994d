"""Excel's .xlsx: each cell gives what its author sees, or an error that names it."""

import datetime
import io
import zipfile

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from finetune_api.reasons import JobError
from tests.support.file_rows import Reading, zipped

HEADER = ["prompt", "completion"]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def saved(book, replacements=None):
    """`replacements` edit its XML, for what Excel writes and openpyxl does not."""
    sink = io.BytesIO()
    book.save(sink)
    with zipfile.ZipFile(sink) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    for old, new in (replacements or {}).items():
        assert any(old.encode() in part for part in parts.values())
        parts = {name: part.replace(old.encode(), new.encode()) for name, part in parts.items()}
    return zipped(parts)


@pytest.fixture
def read(tmp_path):
    return lambda book, replacements=None, **dataset: Reading(tmp_path / "a.xlsx", saved(book, replacements), **dataset)


def test_a_table_is_found_below_titles_and_beside_margins(read):
    rows = [["Tickets of May"], [], [None, " Prompt", "COMPLETION"], [None, "a", "b"], [], [None, "c"]]
    reading = read(workbook(Sheet1=[*rows, rows[2], ["a note in the margin"]]))
    assert reading.rows() == [{"Prompt": "a", "COMPLETION": "b"}, {"Prompt": "c", "COMPLETION": ""}]
    assert [where.partition("a.xlsx ")[2] for where, _ in reading] == ['sheet "Sheet1" row 4', 'sheet "Sheet1" row 6']


@pytest.mark.parametrize(
    ("stored", "number_format", "value"),
    [
        (datetime.datetime(2026, 3, 1), "m/d/yy", "2026-03-01"),
        (datetime.datetime(2026, 3, 1, 9, 5), "dd.mm.yyyy hh:mm", "2026-03-01 09:05:00"),
        (datetime.time(9, 5), "h:mm", "09:05:00"),
        (datetime.timedelta(hours=26, minutes=1), "[h]:mm", "26:01:00"),
        (12.0, "General", 12),
        (0.1 + 0.2, "General", 0.3),
        (0.075, "0.0%", "7.5%"),
        (5, '0"%"', 5),
        (501, "00000", "00501"),
        ("007", "@", "007"),
        (True, "General", True),
        ("a_x000D_\nb _x005F_x000D_ _xD83D__xDE00_", "General", "a\nb _x000D_ \U0001f600"),
    ],
)
def test_a_cell_gives_what_it_means(read, stored, number_format, value):
    book = workbook(a=[HEADER, ["q", stored]])
    book.active["B2"].number_format = number_format
    assert [(each, type(each)) for each in read(book).column("completion")] == [(value, type(value))]


def test_dates_may_count_from_1904(read):
    book = workbook(a=[HEADER, ["q", datetime.date(2026, 3, 1)]])
    book.epoch = CALENDAR_MAC_1904
    assert read(book).column("completion") == ["2026-03-01"]


def test_a_cell_that_is_merged_down_is_in_each_of_its_rows(read):
    book = workbook(a=[HEADER, ["a", "same"], ["b"], ["c"], ["d"], ["tall", "row"], []])
    for cells in ("B2:B4", "A6:A7", "B6:B7"):
        book.active.merge_cells(cells)
    assert read(book).column("completion") == ["same", "same", "same", "", "row"]


FORMULA = '<c r="B2"><f>A2</f><v /></c>'


def test_a_formula_gives_its_stored_result(read):
    book = workbook(a=[HEADER, ["q", "=A2"]])
    assert read(book, {FORMULA: '<c r="B2" t="str"><f>A2</f><v>q</v></c>'}).column("completion") == ["q"]
    assert read(book, {FORMULA: '<c r="B2" t="str"><f>A2</f><v></v></c>'}).column("completion") == [""]


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (FORMULA, "a formula that was never calculated"),
        ('<c r="B2"><f>A2</f><v>0</v></c>', "a formula that was never calculated"),
        ('<c r="B2" t="e"><f>A2</f><v>#N/A</v></c>', "the error #N/A"),
    ],
)
def test_a_cell_with_no_value_is_refused_only_where_it_is_used(read, cell, words):
    with pytest.raises(JobError, match=f'sheet "a" row 2 has {words} for "completion"'):
        read(workbook(a=[HEADER, ["q", "=A2"]]), {FORMULA: cell}).rows()
    unused = workbook(a=[["prompt", "total", "completion"], ["q", "=A2", "c"]])
    assert read(unused, {FORMULA: cell}).column("completion") == ["c"]


def test_rows_beyond_the_size_that_a_sheet_declares_are_read(read):
    book = workbook(a=[HEADER, ["a", "b"], ["c", "d"]])
    assert read(book, {'<dimension ref="A1:B3"': '<dimension ref="A1"'}).column("prompt") == ["a", "c"]


def test_the_sheet_with_the_rows_is_found_and_the_others_are_named(read):
    book = workbook(Notes=[["Read me first"]], Old=[HEADER, ["x", "y"]], Rows=[HEADER, ["a", "b"]], Sheet3=[])
    book["Old"].sheet_state = "hidden"
    reading = read(book)
    assert reading.column("prompt") == ["a"]
    assert 'skipped sheet "Notes" in a.xlsx (no rows with the needed columns), sheet "Old" in a.xlsx (hidden).' in (
        reading.skipped()
    )


def test_several_sheets_of_rows_are_splits_and_none_is_guessed(read):
    book = workbook(**{"May 2026": [HEADER, ["a", "b"]], "June": [HEADER, ["c", "d"]]})
    with pytest.raises(JobError, match="Its splits: may_2026, june"):
        read(book).rows()
    assert read(book, split="may_2026+june").column("prompt") == ["a", "c"]
    assert 'sheet "June" in a.xlsx (split does not name june)' in read(book, split="may_2026").skipped()
    named = read(workbook(Train=[HEADER, ["a", "b"]], Test=[HEADER, ["c", "d"]]))
    assert (named.column("prompt"), named.skipped()) == (["a"], "")


def test_a_workbook_is_read_from_a_folder_or_an_archive_and_under_a_wrong_name(tmp_path):
    content = saved(workbook(a=[HEADER, ["a", "b"]]))
    (tmp_path / "a.xlsx").write_bytes(content)
    readings = [Reading(tmp_path), Reading(tmp_path / "b.zip", zipped({"a.xlsx": content}))]
    assert [each.column("prompt") for each in [*readings, Reading(tmp_path / "c.csv", content)]] == [["a"]] * 3


ONE_ROW = workbook(a=[HEADER, ["a", "b"]])
BAD = {
    "is an .xls file, or has a password": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "is no .xlsx file": b"prompt,completion\na,b\n",
    "no visible sheet with anything on it": saved(workbook(a=[])),
    'two columns named "prompt"': saved(workbook(a=[[*HEADER, "Prompt"], ["a", "b", "c"]])),
    'sheet "a" is damaged': saved(ONE_ROW, {"</sheetData>": ""}),
    "is damaged: EntitiesForbidden": saved(ONE_ROW, {"<worksheet": '<!DOCTYPE w [<!ENTITY a "a">]><worksheet'}),
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_workbook_is_refused_with_its_cause(tmp_path, words):
    with pytest.raises(JobError, match=words):
        Reading(tmp_path / "a.xlsx", BAD[words]).rows()
