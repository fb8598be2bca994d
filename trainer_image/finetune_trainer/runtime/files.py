"""Local files: atomic writes, checksums, edits of JSON, and a volume's errors in the user's terms."""

import copy
import errno
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason

_CHUNK = 4 * 2**20
_CURES = {
    errno.EROFS: "The volume is read-only. Repair it, or name a claim that can be written.",
    **dict.fromkeys((errno.EACCES, errno.EPERM), "Name a claim that the pod's user or fsGroup may write to."),
    **dict.fromkeys((errno.ENOENT, errno.ENODEV), "Its folder or its volume is gone. Restore it, or name another."),
    **dict.fromkeys((errno.ENOTDIR, errno.EEXIST), "A file lies where a folder must be. Move it, or name another."),
}
# What NFS and FUSE answer once their server is away. The next attempt mounts the volume anew.
_LOST_MOUNT = (errno.ESTALE, errno.ENOTCONN, errno.EHOSTDOWN, errno.ETIMEDOUT, errno.EIO)


@contextmanager
def reading(where: object, field: str = "output.uri") -> Iterator[None]:
    """Turns the loss of a volume's mount into StoreUnavailable."""
    try:
        yield
    except OSError as error:
        if error.errno not in _LOST_MOUNT:
            raise
        message = f"{field}: {where} is on a volume that does not answer: {error.strerror}. Check its disk or server."
        raise JobError(Reason.STORE_UNAVAILABLE, message) from error


@contextmanager
def writing(where: object, field: str = "output.uri") -> Iterator[None]:
    """Also turns a read-only, forbidden or vanished folder into OutputNotWritable. A full disk stays an OSError."""
    try:
        with reading(where, field):
            yield
    except OSError as error:
        if error.errno not in _CURES:
            raise
        message = f"{field}: {where} cannot be written: {error.strerror}. {_CURES[error.errno]}"
        raise JobError(Reason.OUTPUT_NOT_WRITABLE, message) from error


def draft_beside(path: Path) -> Path:
    """A hidden name of its own in the same folder, from which a rename or a link is atomic."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")


def write_atomically(path: Path, content: str | bytes, *, durable: bool = True) -> None:
    temporary = draft_beside(path)
    with writing(path):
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


def sync_to_disk(path: Path) -> None:
    """Puts a file on the disk, and lets other users read it: safetensors writes for its owner alone."""
    with writing(path):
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


def read_json(path: Path) -> Json:
    """The content of a JSON file. One that is not there counts as empty."""
    return json.loads(path.read_bytes()) if path.exists() else {}


def write_json(path: Path, content: Json) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


@contextmanager
def edited(path: Path) -> Iterator[Json]:
    """Yields a JSON file's content to be changed in place. A file that is left as it was keeps its bytes."""
    before = read_json(path)
    yield (content := copy.deepcopy(before))
    if content != before:
        write_json(path, content)
