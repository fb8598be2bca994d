"""A folder on a volume."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from finetune_trainer.runtime.files import draft_beside, reading, write_atomically, writing
from finetune_trainer.stores.base import FileInfo, OnBytes, Store

_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


class LocalStore(Store):
    def __init__(self, root: Path, field: str = "output.uri") -> None:
        self.root, self._field = root, field

    def read(self, name: str) -> bytes | None:
        with reading(self.root, self._field), suppress(FileNotFoundError, NotADirectoryError):
            return (self.root / name).read_bytes()
        return None

    def write(self, name: str, data: bytes) -> None:
        with writing(self.root, self._field):
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.root / name, data)

    def create(self, name: str, data: bytes) -> None:
        """A hard link appears whole and replaces nothing, on NFS too."""
        path = self.root / name
        draft = draft_beside(path)
        self.write(str(draft.relative_to(self.root)), data)
        with writing(self.root, self._field), suppress(FileExistsError):
            try:
                os.link(draft, path)
            except OSError as error:
                if error.errno not in _NO_HARD_LINKS:
                    raise
                with path.open("xb") as file:  # an SMB share, or a mounted bucket
                    file.write(data)
            finally:
                draft.unlink(missing_ok=True)

    def info(self, name: str) -> FileInfo | None:
        path = self.root / name
        with reading(self.root, self._field):
            return FileInfo(path.stat().st_size, str(path.stat().st_mtime_ns)) if path.is_file() else None

    def entries(self, folder: str) -> list[str]:
        with reading(self.root, self._field), suppress(FileNotFoundError, NotADirectoryError):
            return sorted(path.name for path in (self.root / folder).iterdir())
        return []

    def files(self, folder: str) -> dict[str, FileInfo]:
        inside = LocalStore(self.root / folder, self._field)
        with reading(self.root, self._field):
            names = (str(path.relative_to(inside.root)) for path in inside.root.rglob("*"))
            return {name: info for name in names if (info := inside.info(name))}

    def remove(self, name: str) -> None:
        path = self.root / name
        with writing(self.root, self._field):
            if path.is_dir():
                shutil.rmtree(path, onerror=_raise_if_read_only)
            else:
                path.unlink(missing_ok=True)

    def upload(self, local: Path, name: str, on_bytes: OnBytes) -> None:
        with writing(self.root, self._field):
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(local, self.root / name)

    def download(self, name: str, local: Path, on_bytes: OnBytes) -> None:
        with reading(self.root, self._field):
            shutil.copyfile(self.root / name, local)


def _raise_if_read_only(_call: object, _path: str, failure: Any) -> None:
    """Other failures are harmless: a peer removes the same folder, or NFS keeps a file that is still open."""
    if failure[1].errno == errno.EROFS:
        raise failure[1]
