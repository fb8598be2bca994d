"""Zip archives and folders: which files are read, and which are named as skipped."""

import gzip
import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet
import pytest

from finetune_api.reasons import JobError
from tests.support.file_rows import Reading, zipped


def lines(*prompts):
    return "".join(json.dumps({"prompt": prompt, "completion": "é"}) + "\n" for prompt in prompts).encode()


def as_parquet(prompt):
    sink = io.BytesIO()
    pa.parquet.write_table(pa.table({"prompt": [prompt], "completion": ["é"]}), sink)
    return sink.getvalue()


def test_an_archive_from_a_mac_gives_its_rows_and_no_warning(tmp_path):
    fork = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X"
    members = {"test set/": b"", "test set/a.jsonl": lines("a"), "__MACOSX/test set/._a.jsonl": fork}
    members |= {"test set/.DS_Store": fork, "test set/README.md": b"# Rows", "test set/~$a.xlsx": b"lock"}
    reading = Reading(tmp_path / "rows.zip", zipped(members))
    assert reading.rows() == [{"prompt": "a", "completion": "é"}]
    assert reading.skipped() == ""


def test_an_archive_holds_any_kind_of_file_and_reads_them_in_the_order_of_their_names(tmp_path):
    members = {
        "d.parquet": as_parquet("d"),
        "c.jsonl.gz": gzip.compress(lines("c")),
        "b.tsv": "prompt\tcompletion\r\nb\té\r\n".encode("utf-16"),
        "a.csv": "prompt;completion\r\na;é\r\n".encode("utf-8-sig"),
    }
    assert Reading(tmp_path / "download", zipped(members)).rows() == [
        {"prompt": prompt, "completion": "é"} for prompt in "abcd"
    ]


def test_an_archive_has_splits_as_a_folder_has_and_windows_may_write_its_slashes(tmp_path):
    content = zipped({"set\\train\\1.jsonl": lines("a", "b"), "set\\test\\1.jsonl": lines("c")})
    assert Reading(tmp_path / "a.zip", content).column("prompt") == ["a", "b"]
    assert Reading(tmp_path / "a.zip", split="train[1:]+test").column("prompt") == ["b", "c"]
    assert Reading(tmp_path / "a.zip", split="test").source.fingerprint != (
        Reading(tmp_path / "a.zip", zipped({"train.jsonl": b"", "test.jsonl": b""}), split="test").source.fingerprint
    )


def test_a_members_name_writes_no_file(tmp_path):
    (tmp_path / "in").mkdir()
    Reading(tmp_path / "in/a.zip", zipped({"../out.jsonl": lines("a"), "b.jsonl": lines("b")})).rows()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.zip", "in"]


@pytest.mark.parametrize("is_packed", [False, True])
def test_each_file_that_is_not_read_is_named_with_the_cause(tmp_path, is_packed):
    members = {name: lines(name) for name in ("train.jsonl", "test.jsonl", "more.jsonl", "_old.jsonl", "notes.pdf")}
    members |= {"train.xlsx": b"", "LICENSE": b"", ".gitattributes": b""}
    (tmp_path / "set").mkdir()
    for name, content in members.items():
        (tmp_path / "set" / name).write_bytes(content)
    reading = Reading(tmp_path / "set.zip", zipped(members)) if is_packed else Reading(tmp_path / "set")
    assert reading.column("prompt") == ["train.jsonl"]
    within = " in set.zip" * is_packed
    assert (
        f"skipped _old.jsonl{within} (hidden by its _), more.jsonl{within} (its name has no train, as others have), "
        f"notes.pdf{within} (no known kind of file), train.xlsx{within} (a .xlsx beside other files of rows). "
    ) in reading.skipped()


def with_a_password(content):
    flags = content.index(b"PK\x01\x02") + 8
    return content[:flags] + b"\x01" + content[flags + 1 :]


ONE = zipped({"a.jsonl": lines("a")}, zipfile.ZIP_STORED)
BAD = {
    "a.zip/b.jsonl line 2 is no JSON": zipped({"b.jsonl": lines("a") + b"{,}"}),
    "holds no file of rows. It has: a.pdf": zipped({"a.pdf": b""}),
    "It has: nothing": zipped({}),
    "an archive within an archive": zipped({"inner.zip": ONE}),
    "has a password": with_a_password(ONE),
    "packed with lzma": zipped({"a.jsonl": lines("a")}, zipfile.ZIP_LZMA),
    "is damaged: File is not a zip": ONE[:-30],
    "is damaged: Bad CRC": ONE.replace(b'"a"', b'"b"'),
    "office document, but no .xlsx": zipped({"mimetype": b"application/vnd.oasis.opendocument.spreadsheet"}),
    "is no .zip file": b"<html>Sign in</html>",
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_archive_is_refused_with_its_cause(tmp_path, words):
    with pytest.raises(JobError, match=words):
        Reading(tmp_path / "a.zip", BAD[words]).rows()
