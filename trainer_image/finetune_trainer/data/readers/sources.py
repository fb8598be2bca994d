"""Opens a job's sources: data sets on the Hub here, and files through `file_source`."""

from collections.abc import Iterator
from typing import Any

from huggingface_hub import HfApi

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import gist
from finetune_api.spec.dataset import Source
from finetune_api.spec.uris import parse_uri
from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.data.errors import bad
from finetune_trainer.data.readers.file_source import FileSource
from finetune_trainer.data.readers.interface import ColumnSelection, ImageReference, Row
from finetune_trainer.data.readers.row_source import RowSource, uri_beside
from finetune_trainer.data.readers.tables import rows_of_batches
from finetune_trainer.stores.locations import hub_cache

_SKIPPED_SHOWN = 5


class _HubDataset(RowSource):
    def __init__(self, job: JobFile, field: str, source: Source) -> None:
        super().__init__(job, field, source)
        self._repository = parse_uri(source.uri).container
        with self._hub_errors():
            self.fingerprint = str(HfApi().dataset_info(self._repository, revision=source.revision, timeout=60).sha)

    def _stored_rows(self, columns: ColumnSelection) -> Iterator[Row]:
        with self._hub_errors():
            splits = self._load()
        for name, start, end in self._slices(list(splits), lambda name: len(splits[name])):
            table = splits[name].data.table[start:end]
            for index, row in enumerate(rows_of_batches(table.schema, table.to_batches(), columns.is_used), start):
                yield f"{self.subject} {name}[{index}]", row

    def locate(self, path: str) -> ImageReference:
        return uri_beside(f"hf://datasets/{self._repository}/README.md", path)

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
            raise bad(
                f"{self.subject} cannot be loaded: {gist(error.__cause__ or error, 600)} "
                f"Check {self.field}.subset, which is {self.source.subset or 'not set'}."
            ) from error


def open_source(job: JobFile, field: str, source: Source) -> RowSource:
    uri = parse_uri(source.uri)
    return (_HubDataset if uri.scheme == "hf" and not uri.path else FileSource)(job, field, source)


def open_sources(job: JobFile) -> tuple[list[RowSource], list[RowSource]]:
    """The job's training sources, and its evaluation sources."""
    dataset = job.spec.dataset
    training = [open_source(job, field, source) for field, source in dataset.training_sources.items()]
    return training, [open_source(job, "dataset.eval", source) for source in dataset.eval_sources]


def data_fingerprint(training: list[RowSource], evaluation: list[RowSource]) -> str:
    return "+".join(source.fingerprint for source in training + evaluation)


def skipped_warnings(sources: list[RowSource]) -> list[JobWarning]:
    """Warns of files and sheets that were not read. Call it after reading, which shows what an archive holds."""
    described: dict[str, str] = {}
    for source in sources:
        alike = [each for each in sources if each.source.uri == source.source.uri]
        by_all = [
            f"{name} ({why})" for name, why in source.skipped.items() if all(name in each.skipped for each in alike)
        ]
        if by_all and source.source.uri not in described:
            more = f", and {len(by_all) - _SKIPPED_SHOWN:,} more" if len(by_all) > _SKIPPED_SHOWN else ""
            described[source.source.uri] = (
                f"{source.subject}: skipped {', '.join(by_all[:_SKIPPED_SHOWN])}{more}. To read a file, name it or a "
                "glob in the uri; a sheet, in split."
            )
    return [warning(WarningReason.FILES_SKIPPED, " ".join(described.values()))] if described else []
