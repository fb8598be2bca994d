"""Opens a file whatever it is compressed with, and its text whatever it is encoded in."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from finetune_api.reasons import JobError
from finetune_trainer.data.errors import bad

MAX_ROW_CHARACTERS = 4 * 2**20
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def compression_of(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(4)
    return next((name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), None)


def open_bytes(path: Path) -> io.BufferedReader:
    if compression := compression_of(path):
        return io.BufferedReader(pa.input_stream(str(path), compression=compression), 2**20)
    return path.open("rb")


@contextmanager
def open_text(path: Path, subject: str) -> Iterator[io.TextIOWrapper]:
    """Bytes that are not UTF-8 come as surrogates, so that `check_text` can name their line."""
    with open_bytes(path) as file:
        start = file.peek(4)[:4]
        encoding = next((name for mark, name in _MARKS if start.startswith(mark)), "utf-8-sig")
        if encoding == "utf-8-sig" and len(start) >= 2 and (start[0] == 0) != (start[1] == 0):
            encoding = "utf-16-be" if start[0] == 0 else "utf-16-le"  # an ASCII character in two bytes
        try:
            yield io.TextIOWrapper(file, encoding=encoding, errors="surrogateescape")
        except UnicodeError as error:
            raise bad(f"{subject} is damaged: {error}. Save it as UTF-8.") from error


def lines_of(file: io.TextIOWrapper, subject: str) -> Iterator[str]:
    number = 0
    while line := file.readline(MAX_ROW_CHARACTERS + 1):
        number += 1
        if len(line) > MAX_ROW_CHARACTERS:
            raise too_long(f"{subject} line {number}")
        check_text(line, subject, number)
        yield line.lstrip("\ufeff").rstrip("\x1a")  # files joined by cat keep each one's mark


def check_text(text: str, subject: str, first_line: int) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        line, byte = first_line + text.count("\n", 0, error.start), ord(text[error.start]) & 0xFF
        raise bad(
            f"{subject} line {line} is not UTF-8: it has the byte 0x{byte:02x}. Save the file as UTF-8."
        ) from error


def too_long(where: str) -> JobError:
    return bad(f"{where} is longer than {MAX_ROW_CHARACTERS:,} characters. Split it.")
