"""Fetches, checks and keeps the rows' images, and puts their tokens into the rows' text."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_trainer.data.formats.examples import Chat, Example
from finetune_trainer.data.images.decoding import checked
from finetune_trainer.data.images.fetching import ImageFetcher, subject_of
from finetune_trainer.data.images.image_file import ImageWriter
from finetune_trainer.data.images.processing import ImageProcessor, Size
from finetune_trainer.data.readers.interface import Reference
from finetune_trainer.stores.transfers import PARALLEL_FILES

_MOST_ROWS_WAITING = 32


@dataclass(frozen=True, slots=True)
class StoredImage:
    number: int
    size: Size


class ImageCollector:
    """`why_not` tells why the job can take no image, if it cannot."""

    def __init__(self, job: JobFile, model_folder: Path, target: Path, why_not: str | None) -> None:
        self._spec, self._model_folder, self.why_not = job.spec, model_folder, why_not
        self._fetcher, self.writer = ImageFetcher(job), ImageWriter(target)
        self.stored: dict[str, StoredImage] = {}

    @cached_property
    def processor(self) -> ImageProcessor:
        return ImageProcessor(self._spec, self._model_folder)

    def with_images_kept(self, examples: Iterable[tuple[str, Example]]) -> Iterator[tuple[str, Example]]:
        """A few rows wait for each other, so that their images are fetched side by side."""
        waiting: list[tuple[str, Example]] = []
        wanted: dict[str, tuple[str, Reference]] = {}
        for where, example in examples:
            waiting.append((where, example))
            if isinstance(example, Chat) and example.images:
                self._check_settings(where)
                for key in (key for key in example.images if key not in self.stored):
                    wanted.setdefault(key, (where, example.images[key]))
            if not wanted or len(wanted) >= PARALLEL_FILES or len(waiting) >= _MOST_ROWS_WAITING:
                self._keep(wanted)
                yield from waiting
                waiting, wanted = [], {}
        self._keep(wanted)
        yield from waiting

    def _check_settings(self, where: str) -> None:
        dataset = self._spec.dataset
        if dataset.packing != "none" or dataset.template == "plain":
            field, value = ("packing", dataset.packing) if dataset.packing != "none" else ("template", "plain")
            message = f"{where} has an image, and dataset.{field} is {value}, which takes only text. Remove that field."
            raise JobError(Reason.INVALID_SPEC, message)

    def _keep(self, wanted: dict[str, tuple[str, Reference]]) -> None:
        keys = list(wanted)
        for start in range(0, len(keys), PARALLEL_FILES):
            some = keys[start : start + PARALLEL_FILES]
            with ThreadPoolExecutor(PARALLEL_FILES) as pool:
                files = list(pool.map(lambda key: self._fetcher.fetch(*wanted[key]), some))
            for key, fetched in zip(some, files, strict=True):
                file, size = checked(subject_of(*wanted[key]), fetched, self._spec.dataset.max_image_pixels)
                self.stored[key] = StoredImage(self.writer.add(file), size)
