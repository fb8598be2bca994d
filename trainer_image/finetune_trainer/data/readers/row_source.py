"""What all sources of rows share: derived columns, the slices of a split, and paths from a row to its images."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote, urljoin

from finetune_api.base import Json
from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import Reason
from finetune_api.spec.dataset import Source
from finetune_api.spec.uris import parse_uri
from finetune_trainer.data.errors import bad
from finetune_trainer.data.readers.derive import Derivation
from finetune_trainer.data.readers.interface import ColumnSelection, ImageReference, Row
from finetune_trainer.data.readers.listing import Skipped
from finetune_trainer.stores.hub import hub_errors


class RowSource(ABC):
    """An opened source of raw rows. `field` is its place in the spec, such as dataset or dataset.eval."""

    fingerprint: str

    def __init__(self, job: JobFile, field: str, source: Source) -> None:
        self.job, self.field, self.source = job, field, source
        self.subject = f"{field}.uri: {source.uri}"
        self.skipped: Skipped = {}  # complete once the rows have been read
        self.last_stored_row: Json = {}  # the one that was read last, without its derived columns
        self._derivation = Derivation(field, source.derive)
        self.derives_from = self._derivation.uses

    def rows(self, columns: ColumnSelection) -> Iterator[Row]:
        """The rows with their derived columns. Call it in the main thread, where alone the templates' limits work."""

        def stored_rows(columns: ColumnSelection) -> Iterator[Row]:
            for where, row in self._stored_rows(columns):
                self.last_stored_row = row
                yield where, row

        return self._derivation.rows(stored_rows, columns)

    @abstractmethod
    def locate(self, path: str) -> ImageReference:
        """What a path in the row that was read last leads to."""

    @abstractmethod
    def _stored_rows(self, columns: ColumnSelection) -> Iterator[Row]: ...

    def _slices(self, splits: list[str], count: Callable[[str], int]) -> list[tuple[str, int, int | None]]:
        """Rows are counted only for a slice, since that takes a pass of its own."""
        if self.source.split in splits:
            return [(self.source.split, 0, None)]
        from datasets.arrow_reader import ReadInstruction  # it takes seconds to load

        try:
            sizes = {name: count(name) for name in splits if name in self.source.split}
            return [
                (each.splitname, each.from_, each.to)
                for each in ReadInstruction.from_spec(self.source.split).to_absolute(sizes)
            ]
        except ValueError as error:
            cause = "" if "Unknown split" in str(error) else f" {error}"
            raise bad(
                f"{self.field}.split is {self.source.split}, which {self.source.uri} cannot give.{cause} "
                f"Its splits: {', '.join(splits)}."
            ) from error

    def _hub_errors(self) -> Any:
        return hub_errors(f"{self.field}.uri", self.source.uri, self.source.revision, Reason.DATASET_NOT_FOUND)


def uri_beside(file: str, path: str) -> str:
    """The URI of a path that counts from the folder of that file."""
    if file.startswith("https://"):
        return urljoin(file, quote(path.replace("\\", "/")))
    if path.startswith("/"):
        return path
    inner = parse_uri(file).path
    root = file.removesuffix(inner) or "./" * (not inner.startswith("/"))
    return root + path_beside(inner, path)


def path_beside(file: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(file), path.replace("\\", "/")))
