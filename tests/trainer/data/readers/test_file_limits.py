"""Small files that stand for very large ones, and rows past a limit."""

import gzip
import json
import resource

import psutil
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from finetune_api.quantities import MIB
from finetune_api.reasons import JobError
from finetune_trainer.data.readers import opening, tables
from tests.support.file_rows import Reading, zipped

ROW = json.dumps({"prompt": "a", "completion": "b"}) + "\n"


def write_equal_rows(path, count, characters):
    """The text is stored once, and no schema tells the reader to keep it so."""
    prompts = pa.DictionaryArray.from_arrays(pa.array([0] * count, pa.int32()), pa.array(["x" * characters]))
    table = pa.table({"prompt": prompts, "completion": [str(number) for number in range(count)]})
    if path.suffix == ".arrow":
        pa.feather.write_feather(table, path, compression="zstd")
    else:
        pa.parquet.write_table(table, path, compression="zstd", store_schema=False, dictionary_pagesize_limit=2**30)
    assert path.stat().st_size < 10_000
    return path


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_equal_rows_that_add_up_to_gigabytes_come_in_order_and_in_little_memory(tmp_path, name):
    reading, process = Reading(write_equal_rows(tmp_path / name, 500, 3_000_000)), psutil.Process()
    before, limit = process.memory_info().rss, resource.getrlimit(resource.RLIMIT_AS)
    for number, (_, row) in zip(range(20), reading, strict=False):
        assert (len(row["prompt"]), row["completion"]) == (3_000_000, str(number))
        assert process.memory_info().rss - before < 256 * MIB
        assert resource.getrlimit(resource.RLIMIT_AS) == limit


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_a_huge_row_of_a_table_is_called_too_long(tmp_path, name):
    with pytest.raises(JobError, match="row 1 is longer than 4,194,304 characters"):
        Reading(write_equal_rows(tmp_path / name, 100, 40_000_000)).rows()


def test_a_block_that_cannot_be_unpacked_within_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BLOCK_BYTES", MIB)
    pa.feather.write_feather(pa.table({"text": ["x" * 2_000_000] * 100}), tmp_path / "a.arrow", compression="zstd")
    with pytest.raises(JobError, match=r"to unpack\. Keep each row under"):
        Reading(tmp_path / "a.arrow").rows()


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.csv.zst", "a.parquet.gz", "a.zip", "gz.zip", "a.xlsx"])
def test_whatever_unpacks_too_far_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(opening, "ALWAYS_UNPACKED_BYTES", MIB)
    blank = b" " * 3 * MIB
    content = {
        "a.csv.zst": pa.compress(blank, "zstd", asbytes=True),
        "a.zip": zipped({"a.jsonl": blank}),
        "gz.zip": zipped({"a.jsonl.gz": gzip.compress(blank)}),
        "a.xlsx": zipped({"xl/workbook.xml": blank}),
    }.get(name, gzip.compress(blank))
    with pytest.raises(JobError, match="over 200 times its"):
        Reading(tmp_path / name, content).rows()


@pytest.mark.parametrize("depth", [101, 900, 100_000])
def test_deep_json_is_named_by_its_line(tmp_path, depth):
    with pytest.raises(JobError, match=r"a\.jsonl line 2 is nested too deeply"):
        Reading(tmp_path / "a.jsonl", ROW + '{"a": ' + "[" * depth + "]" * depth + "}\n").rows()


def test_many_brackets_side_by_side_or_in_text_are_not_deep(tmp_path):
    row = {"prompt": "[" * 500, "completion": "b", "parts": [[]] * 500}
    assert Reading(tmp_path / "a.jsonl", json.dumps(row)).rows() == [row]


@pytest.mark.parametrize(
    ("name", "form"),
    [("a.jsonl", '\n{"text": "%s"}'), ("a.csv", "text\n%s"), ("a.txt", "\n%s")],
    ids=["jsonl", "csv", "txt"],
)
def test_a_huge_line_is_called_too_long(tmp_path, name, form):
    with pytest.raises(JobError, match="line 2 is longer than 4,194,304 characters"):
        Reading(tmp_path / name, form % ("x" * 5_000_000)).rows()


def test_a_huge_cell_of_many_lines_is_called_too_long(tmp_path):
    with pytest.raises(JobError, match="line 2 is longer than 4,194,304 characters"):
        Reading(tmp_path / "a.csv", 'text\n"' + ("x" * 9999 + "\n") * 500 + '"\n').rows()
