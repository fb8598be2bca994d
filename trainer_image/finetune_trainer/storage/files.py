"""Writing files so that a reader sees them whole or not at all."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

import xxhash

_CHUNK = 4 * 2**20


def write_atomically(path: Path, content: str | bytes, *, durable: bool = True) -> None:
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        with temporary.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def files_in(folder: Path) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def seal(path: Path) -> None:
    """Puts a file on the disk, and lets other users read it: safetensors writes for its owner alone."""
    with suppress(PermissionError):  # an SMB share, or a mounted bucket, has one mode for all
        path.chmod(0o664)
    with path.open("rb") as file:
        os.fsync(file.fileno())


def checksum(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest()
