"""What the trainer needs of a place that keeps files."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

OnBytes = Callable[[int], None]  # is told how much of one file has moved so far


@dataclass(frozen=True)
class FileInfo:
    """What a store tells of a file without reading it."""

    size: int
    version: str  # changes when the content does


class Store(ABC):
    """A folder of files. Names are relative to its root, with / between their parts; "" is the root itself."""

    @abstractmethod
    def read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def write(self, name: str, data: bytes) -> None:
        """A reader sees the old content or the new, never a part."""

    @abstractmethod
    def create(self, name: str, data: bytes) -> None:
        """Writes only if there is no such file, even against another writer. Reading it tells whose write it was."""

    @abstractmethod
    def info(self, name: str) -> FileInfo | None:
        """None unless `name` is a file."""

    @abstractmethod
    def entries(self, folder: str) -> list[str]:
        """The names of the files and folders directly in `folder`."""

    @abstractmethod
    def files(self, folder: str) -> dict[str, FileInfo]:
        """The files in `folder` at any depth, by their names relative to it."""

    def is_empty(self, name: str) -> bool:
        """Whether `name` is no file and holds none, at any depth."""
        return not (self.info(name) or self.files(name))

    @abstractmethod
    def remove(self, name: str) -> None:
        """Removes a file or a folder, if it is there."""

    @abstractmethod
    def upload(self, local: Path, name: str, on_bytes: OnBytes) -> None: ...

    @abstractmethod
    def download(self, name: str, local: Path, on_bytes: OnBytes) -> None: ...


def join(*parts: str) -> str:
    return "/".join(part for part in parts if part)
