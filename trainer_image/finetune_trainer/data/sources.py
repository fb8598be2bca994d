"""A source's raw rows, from a file or from the Hub."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, hf_hub_download

from finetune_api.base import Json
from finetune_api.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.dataset import Source
from finetune_api.uris import parse_uri
from finetune_trainer.data.json_lines import numbered_lines, parse_line
from finetune_trainer.storage.files import checksum
from finetune_trainer.storage.hub import hub_errors
from finetune_trainer.storage.locations import describe_absence, local_path

Row = tuple[str, Json]  # with the words that point the user to it


class OpenSource:
    """`field` is where the spec has it: dataset, or dataset.eval."""

    def __init__(self, job: JobFile, field: str, source: Source) -> None:
        self.field = field
        self.source = source
        self._uri = parse_uri(source.uri)
        self._subject = f"{field}.uri: {source.uri}"
        if self._uri.scheme == "hf":
            with hub_errors(f"{field}.uri", source.uri, source.revision, Reason.DATASET_NOT_FOUND):
                info = HfApi().dataset_info(self._uri.container, revision=source.revision, timeout=60)
            self.fingerprint = str(info.sha)
        else:
            self._path = local_path(job, source.uri)
            self.fingerprint = self._checksum()

    def rows(self) -> Iterator[Row]:
        if self._uri.scheme != "hf":
            yield from self._file_rows(self._path)
            return
        with hub_errors(f"{self.field}.uri", self.source.uri, self.source.revision, Reason.DATASET_NOT_FOUND):
            if self._uri.path:
                file = hf_hub_download(
                    self._uri.container, self._uri.path, repo_type="dataset", revision=self.fingerprint
                )
                rows = self._file_rows(Path(file))
            else:
                rows = self._hub_rows(self._load_from_the_hub())
        yield from rows

    def _checksum(self) -> str:
        try:
            return checksum(self._path)
        except (FileNotFoundError, NotADirectoryError) as error:
            message = f"{self._subject} does not exist.{describe_absence(self._path)}"
            raise JobError(Reason.DATASET_NOT_FOUND, message) from error
        except IsADirectoryError as error:
            raise JobError(Reason.INVALID_DATASET, f"{self._subject} is a folder. Name a JSON Lines file.") from error
        except PermissionError as error:
            raise JobError(
                Reason.ACCESS_DENIED, f"{self._subject} may not be read. Let other users read it."
            ) from error

    def _file_rows(self, path: Path) -> Iterator[Row]:
        whole = self.source.split == "train"
        count = None if whole else sum(1 for _ in numbered_lines(path, self._subject))
        for _, start, end in [("train", 0, None)] if count is None else self._slices({"train": count}):
            for number, line in itertools.islice(numbered_lines(path, self._subject), start, end):
                where = f"{self._subject} line {number}"
                yield where, parse_line(line, where)

    def _load_from_the_hub(self) -> Any:
        import datasets  # it takes seconds to load, and adopting a finished run needs only fingerprints

        try:
            return datasets.load_dataset(self._uri.container, self.source.subset, revision=self.fingerprint)
        except (ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
            if isinstance(error.__cause__, OSError) or isinstance(error, datasets.exceptions.DatasetNotFoundError):
                raise  # the Hub's answer, or a full disk
            raise JobError(
                Reason.INVALID_DATASET,
                f"{self._subject} cannot be loaded: {' '.join(str(error.__cause__ or error).split())[:600]} "
                f"Check {self.field}.subset, which is {self.source.subset or 'not set'}.",
            ) from error

    def _hub_rows(self, splits: Any) -> Iterator[Row]:
        for name, start, end in self._slices({name: len(split) for name, split in splits.items()}):
            for index, row in enumerate(splits[name].select(range(start, end)) if start < end else [], start):
                yield f"{self._subject} {name}[{index}]", row

    def _slices(self, sizes: dict[str, int]) -> list[tuple[str, int, int]]:
        from datasets.arrow_reader import ReadInstruction

        try:
            instructions = ReadInstruction.from_spec(self.source.split).to_absolute(sizes)
        except ValueError as error:
            raise JobError(
                Reason.INVALID_DATASET,
                f"{self.field}.split is {self.source.split}, which {self.source.uri} cannot give: {error} "
                f"Its splits: {', '.join(sizes)}.",
            ) from error
        return [(each.splitname, each.from_, each.to) for each in instructions]


def open_sources(job: JobFile) -> list[OpenSource]:
    """The training source, then the evaluation source if there is one."""
    dataset = job.spec.dataset
    named = {"dataset": dataset, "dataset.eval": dataset.eval_source}
    return [OpenSource(job, field, source) for field, source in named.items() if source]


def data_fingerprint(sources: list[OpenSource]) -> str:
    return "+".join(source.fingerprint for source in sources)
