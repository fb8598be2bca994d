"""A folder on a volume."""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from finetune_trainer.storage.files import write_atomically
from finetune_trainer.storage.stores.base import FileInfo, OnBytes, Store


class LocalStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return (self.root / name).read_bytes()
        return None

    def write(self, name: str, data: bytes) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.root / name, data)

    def create(self, name: str, data: bytes) -> None:
        draft = f"{name}.{uuid.uuid4().hex[:8]}"
        self.write(draft, data)
        try:
            os.link(self.root / draft, self.root / name)
        except OSError:  # it exists, or the file system has no hard links
            if not (self.root / name).exists():
                self.write(name, data)
        finally:
            self.remove(draft)

    def info(self, name: str) -> FileInfo | None:
        path = self.root / name
        return FileInfo(path.stat().st_size, str(path.stat().st_mtime_ns)) if path.is_file() else None

    def entries(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return sorted(path.name for path in (self.root / folder).iterdir())
        return []

    def files(self, folder: str) -> dict[str, FileInfo]:
        inside = LocalStore(self.root / folder)
        names = (str(path.relative_to(inside.root)) for path in inside.root.rglob("*"))
        return {name: info for name in names if (info := inside.info(name))}

    def remove(self, name: str) -> None:
        path = self.root / name
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)

    def upload(self, local: Path, name: str, on_bytes: OnBytes) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(local, self.root / name)

    def download(self, name: str, local: Path, on_bytes: OnBytes) -> None:
        shutil.copyfile(self.root / name, local)
