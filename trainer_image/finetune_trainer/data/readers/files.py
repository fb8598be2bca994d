"""The rows of a file of any known kind."""

import errno
import re
from collections.abc import Iterator
from pathlib import Path

from finetune_api.base import Json
from finetune_trainer.data.columns import Columns
from finetune_trainer.data.errors import bad
from finetune_trainer.data.readers.delimited import delimited_rows
from finetune_trainer.data.readers.json_rows import json_rows
from finetune_trainer.data.readers.opening import lines_of, open_bytes, open_text
from finetune_trainer.data.readers.tables import MAGIC, table_rows

Row = tuple[str, Json]  # with the words that point the user to it
_KINDS = r"\.(jsonl|ndjson|json|csv|tsv|parquet|arrow|feather|txt|text)(\.(gz|gzip|zst|zstd))?$"


def kind_by_name(name: str) -> str | None:
    match = re.search(_KINDS, name.lower())
    return match[1] if match else None


def file_rows(path: Path, name: str, subject: str, columns: Columns) -> Iterator[Row]:
    """`name` is the file's own, which its copy on this machine may not have kept."""
    try:
        with open_bytes(path) as file:
            start = file.read(8)
        kind = kind_by_name(name)
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise bad(f"{subject} is a spreadsheet or a zip archive. Save it as CSV, or unpack it.")
        if start.startswith(MAGIC) or kind in ("parquet", "arrow", "feather"):
            yield from table_rows(path, subject, columns.is_used)
        elif kind in ("csv", "tsv"):
            yield from delimited_rows(path, subject, columns, tabs=kind == "tsv")
        elif kind in ("txt", "text"):
            yield from _text_rows(path, subject, columns.name_of("text"))
        else:
            yield from json_rows(path, subject)
    except PermissionError as error:
        raise bad(f"{subject} may not be read. Let other users read it.") from error
    except OSError as error:  # how Arrow reports a damaged or cut archive
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise bad(f"{subject} is damaged: {error}. Copy it again.") from error


def _text_rows(path: Path, subject: str, column: str) -> Iterator[Row]:
    with open_text(path, subject) as file:
        for number, line in enumerate(lines_of(file, subject), 1):
            if line.strip():
                yield f"{subject} line {number}", {column: line.rstrip()}
