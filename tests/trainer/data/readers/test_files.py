"""Any kind of file, as `finetune data` shows it."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from finetune_api.reasons import JobError
from finetune_trainer.data.readers import file_source, json_rows
from tests.support.tiny_model import pairs, write_jsonl

ROWS = [
    {"prompt": 'say "red", then; blue', "completion": "café\nau lait"},
    {"prompt": "how many", "completion": "12"},
    {"prompt": "say cat", "completion": "cat done"},
]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def as_csv(delimiter=",", header=("prompt", "completion"), **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows([header, *(row.values() for row in ROWS)])
    return text.getvalue()


def as_table(write):
    sink = io.BytesIO()
    write(pa.Table.from_pylist([row | {"checksum": b"\xff"} for row in ROWS]), sink)
    return sink.getvalue()


def as_stream(table, sink):
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


FILES = {
    "array.json": json.dumps(ROWS, indent=2),
    "lines.json": LINES,
    "array.jsonl": json.dumps(ROWS),
    "pretty.jsonl": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "wrapped.json": json.dumps({"data": ROWS}),
    "number.jsonl": LINES.replace('"12"', "12.0"),
    "no-extension": LINES,
    "two-members.jsonl.gz": gzip.compress(LINES[:30].encode()) + gzip.compress(LINES[30:].encode()),
    "rows.JSONL.zst": pa.compress(LINES.encode(), "zstd", asbytes=True),
    "rows.csv": as_csv(),
    "bom.csv": as_csv().encode("utf-8-sig"),
    "crlf-in-cells.csv": as_csv(lineterminator="\n").replace("\n", "\r\n"),
    "semicolons.csv": "sep=;\n" + as_csv(";"),
    "title.csv": "Support tickets, March\n,,\n" + as_csv(header=(" Prompt", "COMPLETION ")) + ",\n\n",
    "joined.csv": as_csv().replace("say cat", "prompt,completion\r\nsay cat"),
    "excel.tsv": as_csv("\t").encode("utf-16"),
    "rows.csv.gz": gzip.compress(as_csv().encode()),
    "rows.parquet": as_table(pa.parquet.write_table),
    "rows.parquet.gz": gzip.compress(as_table(pa.parquet.write_table)),
    "file.arrow": as_table(pa.feather.write_feather),
    "stream.arrow": as_table(as_stream),
}


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file_gives_the_same_rows(shown, name):
    assert shown(FILES[name], name) == shown(LINES)


def test_rows_that_straddle_the_readers_buffer_are_whole(shown, monkeypatch):
    expected = shown(LINES)
    monkeypatch.setattr(json_rows, "_CHUNK", 7)
    assert shown(FILES["array.json"], "array.json") == shown(FILES["number.jsonl"]) == expected


def test_a_text_file_has_a_row_a_line_and_a_tsv_file_may_know_no_quoting(shown):
    assert [row.trained for row in shown("red cat\r\n\r\n blue\n", "a.txt").examples] == [
        "red cat<|end|>",
        " blue<|end|>",
    ]
    assert shown('prompt\tcompletion\nred\t"Hi," it sings\n', "a.tsv").examples[0].trained.startswith('"Hi," it')
    assert shown('prompt\tcompletion\na\t"open\nb\tplain\nc\tsize 5"\n', "b.tsv").rows == 3


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", as_csv() + "one, two,three\n", "a.csv line 6 has 3 cells, and the header 2"),
        ("a.csv", as_csv() + '"never closed,x\n', "a.csv line 6 is no CSV"),
        ("a.csv", as_csv() + "alone\n", 'a.csv line 6 has no "completion"'),
        ("a.csv", as_csv().encode("cp1252"), "a.csv line 2 is not UTF-8"),
        ("a.csv", as_csv(";", header=("frage", "antwort")), 'has the columns "frage", "antwort"'),
        ("a.csv", "prompt,completion,Prompt\na,b,c\n", 'two columns named "prompt"'),
        ("a.json", json.dumps([*ROWS, {"prompt": "a"}], indent=1), r'line 14 \(row 4\) has no "completion"'),
        ("a.csv", "ticket,reply,channel\nLate?,Sorry,text\nWhy?,So,phone\n", 'has the columns "ticket"'),
        ("a.jsonl", '{"prompt": "q", "completion": NaN}', 'has NaN for "completion"'),
        ("a.json", json.dumps(ROWS)[:-1], "cut short"),
        ("a.jsonl.gz", gzip.compress(LINES.encode())[:-20], "is damaged"),
        ("a.parquet", FILES["rows.parquet"][:-9], "no whole Parquet"),
        ("a.xlsx", b"PK\x03\x04", "a.xlsx is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_bad_file_is_named_with_the_place_and_the_cause(shown, name, content, words):
    with pytest.raises(JobError, match=words):
        shown(content, name)


def test_a_file_past_the_limit_is_refused_unread(preview, here):
    with (here / "huge.jsonl").open("wb") as sparse:
        sparse.truncate(file_source.MAX_FILE_BYTES + 1)
    with pytest.raises(JobError, match="larger than 64 GiB"):
        preview(dataset={"uri": "./huge.jsonl"})


def test_a_folders_test_files_are_not_trained_on_and_a_glob_takes_what_it_matches(prepare, preview, here):
    (here / "set/more").mkdir(parents=True)
    for name, count in {
        "train_test-cases.jsonl": 1,
        "more/latest.jsonl": 2,
        "test.jsonl": 4,
        ".draft.jsonl": 8,
    }.items():
        write_jsonl(here / "set" / name, pairs(count))
    (here / "set/dataset_info.json").write_text("{}")
    facts = prepare(dataset={"uri": "./set", "eval": {"split": "test", "overlap": "keep"}}).facts
    assert (facts.rows, facts.eval_rows) == (1, 4)
    assert preview(dataset={"uri": "./set/more"}).rows == 2
    assert [preview(dataset={"uri": f"./set/{glob}"}).rows for glob in ("*.jsonl", "**/l*")] == [5, 2]
    with pytest.raises(JobError, match=r"There is: \.draft"):
        preview(dataset={"uri": "./set/*.csv"})
