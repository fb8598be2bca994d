"""What S3, Google Cloud Storage and Azure Blob Storage share: folders as prefixes of keys, and exclusive writes."""

import logging
import mimetypes
import os
import ssl
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import fsspec.config

from finetune_api.spec.uris import Uri
from finetune_trainer.stores.base import FileInfo, OnBytes, Store, join
from finetune_trainer.stores.errors import AbsentError, FailingError, RefusedError
from finetune_trainer.stores.transfers import in_parallel

logger = logging.getLogger(__name__)

CONNECTIONS = 64  # for eight parts of each of eight files
PARTS_AT_ONCE = 8


class BucketStore(Store):
    """A bucket. A subclass has a method for each request, which takes a whole key."""

    translating_errors: Callable[[], AbstractContextManager[None]]  # turns its client's errors into errors.py's
    connect_seconds: float = 10
    read_seconds: float = 60

    def __init__(self, uri: Uri) -> None:
        self._root = uri.path

    def read(self, name: str) -> bytes | None:
        with suppress(AbsentError), self.translating_errors():
            return self._get(key) if (key := join(self._root, name)) else None
        return None

    def write(self, name: str, data: bytes) -> None:
        with self.translating_errors():
            self._put(join(self._root, name), data)

    def create(self, name: str, data: bytes) -> None:
        """Safe to repeat after any failure: a write that did land is then a file that exists.

        It looks first for the sake of a server that ignores the condition.
        """
        try:
            with self.translating_errors():
                if self.info(name) or self._put_if_absent(join(self._root, name), data):
                    return
        except NotImplementedError as lack:
            logger.warning(f"{lack}, so two jobs that prepare one run folder at the same moment may both go on.")
            if not self.info(name):
                self.write(name, data)
            return
        if not self.info(name):  # a policy can fail the condition too
            raise FailingError(f"412 for {name}, which is not there")

    def info(self, name: str) -> FileInfo | None:
        try:
            with self.translating_errors():
                return self._head(key) if (key := join(self._root, name)) else None
        except AbsentError:
            return None
        except RefusedError:
            if self.entries(name):  # a right to folder/* does not cover the key "folder"
                return None
            raise

    def entries(self, folder: str) -> list[str]:
        prefix = self._prefix(folder)
        with suppress(AbsentError), self.translating_errors():
            return sorted({key.removeprefix(prefix).rstrip("/") for key in self._children(prefix)} - {""})
        return []

    def files(self, folder: str) -> dict[str, FileInfo]:
        prefix = self._prefix(folder)
        with suppress(AbsentError), self.translating_errors():
            # A console makes a folder as an empty key that ends in /.
            return {key.removeprefix(prefix): info for key, info in self._objects(prefix) if not key.endswith("/")}
        return {}

    def remove(self, name: str) -> None:
        def remove_file(inner: str) -> None:
            with suppress(AbsentError), self.translating_errors():
                self._delete(join(self._root, name, inner))

        in_parallel(remove_file, [""] if self.info(name) else self.files(name))

    def upload(self, local: Path, name: str, on_bytes: OnBytes) -> None:
        with self.translating_errors():
            self._upload(local, join(self._root, name), on_bytes)

    def download(self, name: str, local: Path, on_bytes: OnBytes) -> None:
        with self.translating_errors():
            self._download(join(self._root, name), local, on_bytes)

    def _prefix(self, folder: str) -> str:
        return f"{key}/" if (key := join(self._root, folder)) else ""

    @abstractmethod
    def _get(self, key: str) -> bytes: ...

    @abstractmethod
    def _put(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def _put_if_absent(self, key: str, data: bytes) -> bool:
        """False if the store answers that the key exists; NotImplementedError if it answers that it cannot tell."""

    @abstractmethod
    def _head(self, key: str) -> FileInfo | None:
        """Run folders hold fingerprints that are made of the version, so its form must never change."""

    @abstractmethod
    def _children(self, prefix: str) -> list[str]:
        """The keys and the prefixes one level down."""

    @abstractmethod
    def _objects(self, prefix: str) -> Iterator[tuple[str, FileInfo]]: ...

    @abstractmethod
    def _delete(self, key: str) -> None: ...

    @abstractmethod
    def _upload(self, local: Path, key: str, on_bytes: OnBytes) -> None: ...

    @abstractmethod
    def _download(self, key: str, local: Path, on_bytes: OnBytes) -> None: ...


def content_type(key: str) -> str:
    return mimetypes.guess_type(f"/{key}")[0] or "application/octet-stream"


def fsspec_options(*protocols: str) -> dict[str, Any]:
    """From variables such as FSSPEC_S3_ANON, which users set for every Python tool that reads a bucket."""
    return {name: value for protocol in protocols for name, value in fsspec.config.conf.get(protocol, {}).items()}


def is_true(setting: object) -> bool:
    return str(setting or "false").lower() not in ("false", "f", "0")


def ca_bundle() -> str | bool:
    """For requests, which by itself reads neither SSL_CERT_FILE nor the system's list."""
    chosen = os.environ.get("SSL_CERT_FILE") or os.environ.get("REQUESTS_CA_BUNDLE")
    return chosen or ssl.get_default_verify_paths().cafile or True
