"""JSON Lines, read a line at a time, so that a bad row can be named and unused columns can hold anything."""

import codecs
import json
from collections.abc import Iterator
from pathlib import Path

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason

MAX_ROW_CHARACTERS = 16 * 2**20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def numbered_lines(path: Path, subject: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. `subject` begins each error."""
    with path.open(encoding=_encoding(path), errors="surrogateescape") as file:
        number = 0
        try:
            while line := file.readline(MAX_ROW_CHARACTERS + 1):
                number += 1
                if len(line) > MAX_ROW_CHARACTERS:
                    raise _bad(f"{subject} line {number} is longer than {MAX_ROW_CHARACTERS:,} characters. Split it.")
                if line := line.strip().strip("\ufeff\x1a"):  # files joined by cat keep each one's mark
                    yield number, line
        except UnicodeError as error:
            raise _bad(f"{subject} is damaged after line {number}: {error}. Save it as UTF-8.") from error


def parse_line(line: str, where: str) -> Json:
    try:
        line.encode()
    except UnicodeEncodeError as error:
        byte = ord(line[error.start]) & 0xFF
        raise _bad(f"{where} is not UTF-8: it has the byte 0x{byte:02x}. Save the file as UTF-8.") from error
    try:
        row = json.loads(line, strict=False)
    except json.JSONDecodeError as error:
        raise _bad(f"{where} is no JSON: {error.msg}, at column {error.colno}. Put one object on each line.") from error
    except (RecursionError, ValueError) as error:
        raise _bad(f"{where} is nested too deeply, or has too long a number. Remove that value.") from error
    if not isinstance(row, dict):
        raise _bad(f"{where} holds {line[:40]}, which is no JSON object. Put one object on each line.")
    return row


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4)
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if len(start) >= 2 and (start[0] == 0) != (start[1] == 0):  # an ASCII character in two bytes
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def _bad(message: str) -> JobError:
    return JobError(Reason.INVALID_DATASET, message)
