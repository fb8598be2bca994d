"""A source's raw rows: from files on any store, or from a data set on the Hub."""

import itertools
import logging
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from huggingface_hub import HfApi

from finetune_api.identity import digest
from finetune_api.protocol.job_file import JobFile
from finetune_api.quantities import GIB
from finetune_api.reasons import JobError, Reason, gist
from finetune_api.spec.dataset import Source
from finetune_api.spec.uris import join_uri, parse_uri
from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.data.formats.image_references import Reference
from finetune_trainer.data.images.fetching import MAX_IMAGE_BYTES
from finetune_trainer.data.readers.derive import Derivation
from finetune_trainer.data.readers.files import FileReader, Splits
from finetune_trainer.data.readers.interface import Row, WantedColumns
from finetune_trainer.data.readers.listing import (
    Skipped,
    by_split,
    describe_skipped,
    matching,
    skipped_files,
    split_glob,
)
from finetune_trainer.data.readers.tables import rows_of_batches
from finetune_trainer.runtime.files import checksum
from finetune_trainer.stores.base import FileInfo, join
from finetune_trainer.stores.hub import download_from_hub, hub_errors
from finetune_trainer.stores.locations import describe_absence, download_folder, hub_cache, local_path, open_store
from finetune_trainer.stores.transfers import download_files

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 64 * GIB


class OpenSource(ABC):
    """`field` is where the spec has it, such as dataset or dataset.eval."""

    fingerprint: str

    def __init__(self, job: JobFile, field: str, source: Source) -> None:
        self.job, self.field, self.source = job, field, source
        self.subject = f"{field}.uri: {source.uri}"
        self.skipped: Skipped = {}  # complete once the rows have been read
        self._derivation = Derivation(field, source.derive)

    def rows(self, columns: WantedColumns) -> Iterator[Row]:
        """With the derived columns, whose limits work only in the main thread."""
        return self._derivation.rows(self._stored_rows, columns)

    def derives_from(self, column: str) -> bool:
        return self._derivation.uses(column)

    @abstractmethod
    def locate(self, path: str) -> Reference:
        """What a path in the row that was read last leads to."""

    @abstractmethod
    def _stored_rows(self, columns: WantedColumns) -> Iterator[Row]: ...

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
            raise JobError(
                Reason.INVALID_DATASET,
                f"{self.field}.split is {self.source.split}, which {self.source.uri} cannot give.{cause} "
                f"Its splits: {', '.join(splits)}.",
            ) from error

    def _hub_errors(self) -> Any:
        return hub_errors(f"{self.field}.uri", self.source.uri, self.source.revision, Reason.DATASET_NOT_FOUND)


class _HubDataset(OpenSource):
    def __init__(self, job: JobFile, field: str, source: Source) -> None:
        super().__init__(job, field, source)
        self._repository = parse_uri(source.uri).container
        with self._hub_errors():
            self.fingerprint = str(HfApi().dataset_info(self._repository, revision=source.revision, timeout=60).sha)

    def _stored_rows(self, columns: WantedColumns) -> Iterator[Row]:
        with self._hub_errors():
            splits = self._load()
        for name, start, end in self._slices(list(splits), lambda name: len(splits[name])):
            table = splits[name].data.table[start:end]
            for index, row in enumerate(rows_of_batches(table.schema, table.to_batches(), columns.is_used), start):
                yield f"{self.subject} {name}[{index}]", row

    def locate(self, path: str) -> Reference:
        return _beside(f"hf://datasets/{self._repository}/README.md", path)

    def _load(self) -> Any:
        import datasets

        cache = hub_cache(self.job, "datasets")
        try:
            return datasets.load_dataset(
                self._repository, self.source.subset, revision=self.fingerprint, cache_dir=cache and str(cache)
            )
        except (ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
            if isinstance(error.__cause__, OSError) or isinstance(error, datasets.exceptions.DatasetNotFoundError):
                raise  # the Hub's answer, or a full disk
            raise JobError(
                Reason.INVALID_DATASET,
                f"{self.subject} cannot be loaded: {gist(error.__cause__ or error, 600)} "
                f"Check {self.field}.subset, which is {self.source.subset or 'not set'}.",
            ) from error


class _Files(OpenSource):
    """A file, a table, a folder or a glob. Names are relative to `_root`, and "" is the root itself."""

    def __init__(self, job: JobFile, field: str, source: Source) -> None:
        super().__init__(job, field, source)
        self._uri = parse_uri(source.uri)
        self._root, self._commit = source.uri, ""
        self._reader: FileReader | None = None
        self._file_being_read = source.uri
        try:
            self._files, pattern = self._list_on_the_hub() if self._uri.scheme == "hf" else self._list()
            names = list(self._files)
            self._splits = (
                {"train": matching(names, pattern) if pattern else names}
                if pattern or names == [""]
                else by_split(names)
            )
            self._check()
            if not pattern and names != [""]:
                self.skipped = skipped_files(names, self._splits, source.split)
            used = [name for split, names in self._splits.items() if split in source.split for name in names]
            used = names if names == [""] else used  # an archive's splits are known only once it is fetched
            self.fingerprint = self._commit or digest([(name, self._version(name)) for name in used])
        except PermissionError as error:
            raise JobError(Reason.ACCESS_DENIED, f"{self.subject} may not be read. Let other users read it.") from error

    def locate(self, path: str) -> Reference:
        if self._reader and (member := self._reader.member):
            with suppress(KeyError), member.root.open(_joined(member.at, path)) as file:
                return file.read(MAX_IMAGE_BYTES + 1)
        return _beside(self._file_being_read, path)

    def _stored_rows(self, columns: WantedColumns) -> Iterator[Row]:
        self._reader = reader = FileReader(columns, self.skipped, self.source.split)

        def rows_of(split: str) -> Iterator[Row]:
            folder = self._fetch(self._splits[split])
            for name in self._splits[split]:
                self._file_being_read = join_uri(self._root, name)
                yield from reader.rows(folder / name, name, f"{self.field}.uri: {self._file_being_read}")

        if "" in self._files:
            own_name = urlsplit(self._root).path if self._uri.scheme == "https" else self._root
            with reader.splits(self._fetch([""]), own_name, self.subject) as splits:
                yield from self._sliced(splits)
            return
        if len(self._splits) > 1:
            told = "; ".join(
                f"{split}: {', '.join(names[:3])}{' ...' * (len(names) > 3)}" for split, names in self._splits.items()
            )
            logger.info(f"{self.subject} has the splits {told}. Reading {self.source.split}.")
        yield from self._sliced({split: partial(rows_of, split) for split in self._splits})

    def _sliced(self, splits: Splits) -> Iterator[Row]:
        for split, start, end in self._slices(list(splits), lambda split: sum(1 for _ in splits[split]())):
            yield from itertools.islice(splits[split](), start, end)

    def _list(self) -> tuple[dict[str, FileInfo], str]:
        field = f"{self.field}.uri"
        store = open_store(self.job, field, self._root)
        if info := store.info(""):
            return {"": info}, ""
        if self._uri.scheme == "https":
            return {}, ""
        if store.entries(""):  # it may have brackets in its name
            return store.files(""), ""
        self._root, pattern = split_glob(self._root)
        return (open_store(self.job, field, self._root).files("") if pattern else {}), pattern

    def _list_on_the_hub(self) -> tuple[dict[str, FileInfo], str]:
        with self._hub_errors():
            info = HfApi().dataset_info(
                self._uri.container, revision=self.source.revision, files_metadata=True, timeout=60
            )
        self._commit = str(info.sha)
        everything = {each.rfilename: FileInfo(each.size or 0, "") for each in info.siblings or []}
        if self._uri.path in everything:
            return {"": everything[self._uri.path]}, ""
        self._root, pattern = split_glob(self._root)
        prefix = f"{parse_uri(self._root).path.strip('/')}/".lstrip("/")
        return {
            name.removeprefix(prefix): each for name, each in everything.items() if name.startswith(prefix)
        }, pattern

    def _check(self) -> None:
        if not self._files:
            hint = "" if self._commit else describe_absence(self.job, f"{self.field}.uri", self._root)
            raise JobError(Reason.DATASET_NOT_FOUND, f"{self.subject} does not exist.{hint}")
        if not any(self._splits.values()):
            raise JobError(
                Reason.DATASET_NOT_FOUND,
                f"{self.subject} has no .jsonl, .json, .csv, .tsv, .parquet, .arrow, .txt, .xlsx or .zip file that it "
                f"matches. There is: {', '.join(sorted(self._files)[:8])}.",
            )
        for name in itertools.chain(*self._splits.values()):
            if self._files[name].size > MAX_FILE_BYTES:
                message = (
                    f"{self.subject}: {name or 'it'} is larger than {MAX_FILE_BYTES // GIB} GiB. Split it into files."
                )
                raise JobError(Reason.INVALID_DATASET, message)

    def _version(self, name: str) -> object:
        if self._uri.is_mounted:
            return checksum(local_path(self.job, self._root) / name)
        return self._files[name].size, self._files[name].version

    def _fetch(self, names: list[str]) -> Path:
        if self._uri.is_mounted:
            return local_path(self.job, self._root)
        if self._commit:
            inner = parse_uri(self._root).path.strip("/")
            sizes = {join(inner, name): self._files[name].size for name in names}
            with self._hub_errors():
                return (
                    download_from_hub("dataset", self._uri.container, self._commit, sizes, hub_cache(self.job)) / inner
                )
        # A server that tells no version may have changed the file, so that one is fetched for each run.
        unversioned = self.job.run_name if not all(self._files[name].version for name in names) else None
        folder = download_folder(self.job, self._root, self.fingerprint, unversioned)
        store = open_store(self.job, f"{self.field}.uri", self._root)
        download_files(store, {name: self._files[name].size for name in names}, folder, "fetching dataset")
        return folder


def _beside(file: str, path: str) -> str:
    """The URI of a path that counts from the folder of that file."""
    if file.startswith("https://"):
        return urljoin(file, quote(path.replace("\\", "/")))
    if path.startswith("/"):
        return path
    inner = parse_uri(file).path
    root = file.removesuffix(inner) or "./" * (not inner.startswith("/"))
    return root + _joined(inner, path)


def _joined(file: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(file), path.replace("\\", "/")))


def open_source(job: JobFile, field: str, source: Source) -> OpenSource:
    uri = parse_uri(source.uri)
    return (_HubDataset if uri.scheme == "hf" and not uri.path else _Files)(job, field, source)


def open_sources(job: JobFile) -> tuple[list[OpenSource], list[OpenSource]]:
    """For training, and for evaluation."""
    dataset = job.spec.dataset
    training = [open_source(job, field, source) for field, source in dataset.training_sources.items()]
    return training, [open_source(job, "dataset.eval", source) for source in dataset.eval_sources]


def data_fingerprint(training: list[OpenSource], evaluation: list[OpenSource]) -> str:
    return "+".join(source.fingerprint for source in training + evaluation)


def skipped_warnings(sources: list[OpenSource]) -> list[JobWarning]:
    """For after the rows have been read, since only then is it known what an archive or a workbook holds."""
    told: dict[str, str] = {}
    for source in sources:
        alike = [each for each in sources if each.source.uri == source.source.uri]
        if by_all := {name: why for name, why in source.skipped.items() if all(name in each.skipped for each in alike)}:
            told.setdefault(source.source.uri, describe_skipped(source.subject, by_all))
    return [warning(WarningReason.FILES_SKIPPED, " ".join(told.values()))] if told else []
