"""S3, Google Cloud Storage and Azure Blob Storage, through fsspec."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from fsspec.callbacks import Callback

from finetune_api.uris import Uri
from finetune_trainer.storage.stores.base import FileInfo, OnBytes, Store, join

_FRESH = {"use_listings_cache": False, "skip_instance_cache": True}  # other pods write here too


def _file_system(scheme: str) -> Any:
    if scheme == "s3":
        from s3fs import S3FileSystem

        limits = {"connect_timeout": 10, "read_timeout": 60, "retries": {"max_attempts": 1}}
        file_system = S3FileSystem(config_kwargs=limits, **_FRESH)
        file_system.retries = 1  # RetryingStore knows how long to try
        return file_system
    if scheme == "gs":
        from gcsfs.core import GCSFileSystem

        emulated = "STORAGE_EMULATOR_HOST" in os.environ  # where Google's own clients send no credentials either
        return GCSFileSystem(token="anon" if emulated else None, requests_timeout=120, **_FRESH)
    from adlfs import AzureBlobFileSystem

    return AzureBlobFileSystem(connection_timeout=10, read_timeout=60, **_FRESH)


class BucketStore(Store):
    """It uses only those of fsspec's calls that take a name as it is, and not as a glob."""

    def __init__(self, uri: Uri) -> None:
        self._system = _file_system(uri.scheme)
        self._root = join(uri.container, uri.path)

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return bytes(self._system.cat_file(join(self._root, name)))
        return None

    def write(self, name: str, data: bytes) -> None:
        self._system.pipe_file(join(self._root, name), data)

    def create(self, name: str, data: bytes) -> None:
        try:
            self._system.pipe_file(join(self._root, name), data, mode="create")
        except Exception:  # each client has its own error for a file that exists, and some servers know no conditions
            if self.read(name) is None:
                self.write(name, data)

    def info(self, name: str) -> FileInfo | None:
        with suppress(FileNotFoundError):
            entry = self._system.info(join(self._root, name))
            return _info(entry) if entry["type"] == "file" else None
        return None

    def entries(self, folder: str) -> list[str]:
        prefix = join(self._root, folder) + "/"
        with suppress(FileNotFoundError):
            paths = self._system.ls(prefix.rstrip("/"), detail=False)
            return sorted({path.removeprefix(prefix).rstrip("/") for path in paths if path.startswith(prefix)} - {""})
        return []

    def files(self, folder: str) -> dict[str, FileInfo]:
        prefix = join(self._root, folder) + "/"
        with suppress(FileNotFoundError):
            found = self._system.find(prefix.rstrip("/"), detail=True)
            inside = {path: entry for path, entry in found.items() if path.startswith(prefix) and path[-1] != "/"}
            return {
                path.removeprefix(prefix): _info(entry) for path, entry in inside.items() if entry["type"] == "file"
            }
        return {}

    def remove(self, name: str) -> None:
        def remove_file(inner: str) -> None:
            with suppress(FileNotFoundError):
                self._system.rm_file(join(self._root, name, inner))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(remove_file, [""] if self.info(name) else self.files(name)))

    def upload(self, local: Path, name: str, on_bytes: OnBytes) -> None:
        self._system.put_file(str(local), join(self._root, name), callback=_callback(on_bytes))

    def download(self, name: str, local: Path, on_bytes: OnBytes) -> None:
        self._system.get_file(join(self._root, name), str(local), callback=_callback(on_bytes))


def _info(entry: dict[str, Any]) -> FileInfo:
    versions = (entry.get(key) for key in ("ETag", "md5Hash", "crc32c", "etag"))
    return FileInfo(int(entry["size"]), str(next(filter(None, versions), "")).strip('"'))


def _callback(on_bytes: OnBytes) -> Any:
    return Callback(hooks={"progress": lambda size, value, **_: on_bytes(value or 0)})
