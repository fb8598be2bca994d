"""Opens a file, whatever it is compressed with or packed in, and holds the limits that every reader keeps."""

import io
import json
import shutil
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from finetune_api.quantities import GIB
from finetune_trainer.data.errors import bad
from finetune_trainer.data.limits import MAX_ROW_CHARACTERS, too_long

ALWAYS_UNPACKED_BYTES = GIB
MAX_EXPANSION = 200  # text shrinks some 3 to 20 times
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_CHUNK_BYTES = 2**20

StoredFile = Path | zipfile.Path
ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_ENCRYPTED = 0x1  # among a member's flags


def compression_of(path: StoredFile) -> str | None:
    with path.open("rb") as file:
        start = file.read(4)
    return next((name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), None)


class _Decompressed(io.RawIOBase):
    """A stream does not tell its size ahead, so its bytes are counted as they come."""

    def __init__(self, stream: Any, stored_bytes: int, subject: str) -> None:
        self._stream, self._stored_bytes, self._subject = stream, stored_bytes, subject
        self._bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        self._bytes_read += count
        check_expansion(self._subject, self._stored_bytes, self._bytes_read)
        return count


@contextmanager
def open_bytes(path: StoredFile, subject: str) -> Iterator[io.BufferedReader]:
    file: Any
    with path.open("rb") as file:
        if compression := compression_of(path):
            stored_bytes = path.stat().st_size if isinstance(path, Path) else path.root.getinfo(path.at).compress_size
            file = _Decompressed(pa.input_stream(file, compression=compression), stored_bytes, subject)
        yield io.BufferedReader(file, _CHUNK_BYTES)


@contextmanager
def unpacked(path: StoredFile, subject: str) -> Iterator[Path]:
    """A plain file, for the formats that are read from their end."""
    if isinstance(path, Path) and not compression_of(path):
        yield path
        return
    with open_bytes(path, subject) as file, tempfile.NamedTemporaryFile() as plain:
        shutil.copyfileobj(file, plain)
        plain.flush()
        yield Path(plain.name)


def check_expansion(subject: str, stored_bytes: int, unpacked_bytes: int) -> None:
    if unpacked_bytes > max(ALWAYS_UNPACKED_BYTES, MAX_EXPANSION * stored_bytes):
        raise bad(
            f"{subject} unpacks to over 1 GiB, and over {MAX_EXPANSION} times its {stored_bytes:,} bytes. If that is "
            "meant, store its rows as JSON Lines or CSV, with no compression."
        )


@contextmanager
def open_text(path: StoredFile, subject: str) -> Iterator[io.TextIOWrapper]:
    """Bytes that are not UTF-8 come as surrogates, so that `check_text` can name their line."""
    with open_bytes(path, subject) as file:
        try:
            yield io.TextIOWrapper(file, encoding=json.detect_encoding(file.peek(4)), errors="surrogateescape")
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


def members_of(archive: zipfile.ZipFile, subject: str) -> dict[str, zipfile.ZipInfo]:
    """The files, by their paths with forward slashes, which Windows does not always write."""
    files = [(each.filename.replace("\\", "/").removeprefix("./"), each) for each in archive.infolist()]
    files = [(name, each) for name, each in files if not name.endswith("/")]
    for name, count in Counter(name for name, _ in files).most_common(1):
        if count > 1:
            raise bad(f"{subject} holds {count} files named {name}. Pack it again with one.")
    return dict(files)


def check_members(archive: zipfile.ZipFile, members: list[zipfile.ZipInfo], subject: str) -> None:
    """Refuses members with a password, an unsafe compression, or too large a declared size, which zipfile keeps to."""
    for member in members:
        if member.flag_bits & _ENCRYPTED:
            raise bad(f"{subject} has a password, on {member.filename}. Pack it again with none.")
        # zipfile unpacks the other methods with no bound on memory, or not at all.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            method = zipfile.compressor_names.get(member.compress_type, "an unknown method")  # type: ignore[attr-defined]
            raise bad(f"{subject} has {member.filename} packed with {method}. Unpack it, or pack it with deflate.")
    check_expansion(subject, Path(str(archive.filename)).stat().st_size, sum(each.file_size for each in members))
