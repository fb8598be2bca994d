"""Rows from a file, a table, a folder or a glob, on any store."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from huggingface_hub import HfApi

from finetune_api.identity import digest
from finetune_api.protocol.job_file import JobFile
from finetune_api.quantities import GIB
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.dataset import Source
from finetune_api.spec.uris import join_uri, parse_uri
from finetune_trainer.data.errors import bad
from finetune_trainer.data.limits import MAX_IMAGE_BYTES
from finetune_trainer.data.readers.files import FileReader
from finetune_trainer.data.readers.interface import ColumnSelection, ImageReference, Row, Splits
from finetune_trainer.data.readers.listing import by_split, matching, skipped_files, split_glob
from finetune_trainer.data.readers.row_source import RowSource, path_beside, uri_beside
from finetune_trainer.runtime.files import checksum
from finetune_trainer.stores.base import FileInfo, join
from finetune_trainer.stores.hub import download_from_hub
from finetune_trainer.stores.locations import describe_absence, download_folder, hub_cache, local_path, open_store
from finetune_trainer.stores.transfers import download_files

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 64 * GIB


class FileSource(RowSource):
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
            if pattern or names == [""]:
                self._splits = {"train": matching(names, pattern) if pattern else names}
            else:
                self._splits = by_split(names)
                self.skipped = skipped_files(names, self._splits, source.split)
            self._check()
            used = [name for split, names in self._splits.items() if split in source.split for name in names]
            used = names if names == [""] else used  # an archive's splits are known only once it is fetched
            self.fingerprint = self._commit or digest([(name, self._version(name)) for name in used])
        except PermissionError as error:
            raise JobError(Reason.ACCESS_DENIED, f"{self.subject} may not be read. Let other users read it.") from error

    def locate(self, path: str) -> ImageReference:
        if self._reader and (member := self._reader.member):
            with suppress(KeyError), member.root.open(path_beside(member.at, path)) as file:
                return file.read(MAX_IMAGE_BYTES + 1)
        return uri_beside(self._file_being_read, path)

    def _stored_rows(self, columns: ColumnSelection) -> Iterator[Row]:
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
            described = "; ".join(
                f"{split}: {', '.join(names[:3])}{' ...' * (len(names) > 3)}" for split, names in self._splits.items()
            )
            logger.info(f"{self.subject} has the splits {described}. Reading {self.source.split}.")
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
        files = {name.removeprefix(prefix): each for name, each in everything.items() if name.startswith(prefix)}
        return files, pattern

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
                raise bad(
                    f"{self.subject}: {name or 'it'} is larger than {MAX_FILE_BYTES // GIB} GiB. Split it into files."
                )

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
                snapshot = download_from_hub("dataset", self._uri.container, self._commit, sizes, hub_cache(self.job))
            return snapshot / inner
        # A server that tells no version may have changed the file, so that one is fetched for each run.
        unversioned = self.job.run_name if not all(self._files[name].version for name in names) else None
        folder = download_folder(self.job, self._root, self.fingerprint, unversioned)
        store = open_store(self.job, f"{self.field}.uri", self._root)
        download_files(store, {name: self._files[name].size for name in names}, folder, "fetching dataset")
        return folder
