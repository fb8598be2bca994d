"""Fetches and checks the rows' images, and stores each once in the run's image file."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_trainer.data.formats.examples import Chat, Example
from finetune_trainer.data.images.decoding import check_image
from finetune_trainer.data.images.fetching import ImageFetcher, subject_of
from finetune_trainer.data.images.image_file import ImageWriter
from finetune_trainer.data.images.processing import ImageProcessor, Size
from finetune_trainer.data.readers.interface import ImageReference
from finetune_trainer.stores.transfers import PARALLEL_FILES

_MOST_ROWS_WAITING = 32


@dataclass(frozen=True, slots=True)
class StoredImage:
    """An image's number in the run's image file, and its size, which decides its tokens."""

    number: int
    size: Size


class ImageCollector:
    """Stores the images of the examples that pass through it. `why_no_images` is set if the job can take none."""

    def __init__(self, job: JobFile, model_folder: Path, target: Path, why_no_images: str | None) -> None:
        self._spec, self._model_folder, self.why_no_images = job.spec, model_folder, why_no_images
        self._fetcher, self.writer = ImageFetcher(job), ImageWriter(target)
        self.stored: dict[str, StoredImage] = {}

    @cached_property
    def processor(self) -> ImageProcessor:
        return ImageProcessor(self._spec, self._model_folder)

    def with_images_stored(self, examples: Iterable[tuple[str, Example]]) -> Iterator[tuple[str, Example]]:
        """A few rows wait for each other, so that their images are fetched side by side."""
        waiting: list[tuple[str, Example]] = []
        to_fetch: dict[str, tuple[str, ImageReference]] = {}
        for where, example in examples:
            waiting.append((where, example))
            if isinstance(example, Chat) and example.images:
                self._check_settings(where)
                for key in (key for key in example.images if key not in self.stored):
                    to_fetch.setdefault(key, (where, example.images[key]))
            if not to_fetch or len(to_fetch) >= PARALLEL_FILES or len(waiting) >= _MOST_ROWS_WAITING:
                self._store_all(to_fetch)
                yield from waiting
                waiting, to_fetch = [], {}
        self._store_all(to_fetch)
        yield from waiting

    def _check_settings(self, where: str) -> None:
        dataset = self._spec.dataset
        if dataset.packing != "none" or dataset.template == "plain":
            field, value = ("packing", dataset.packing) if dataset.packing != "none" else ("template", "plain")
            message = f"{where} has an image, and dataset.{field} is {value}, which takes only text. Remove that field."
            raise JobError(Reason.INVALID_SPEC, message)

    def _store_all(self, to_fetch: dict[str, tuple[str, ImageReference]]) -> None:
        keys = list(to_fetch)
        for start in range(0, len(keys), PARALLEL_FILES):
            some = keys[start : start + PARALLEL_FILES]
            with ThreadPoolExecutor(PARALLEL_FILES) as pool:
                files = list(pool.map(lambda key: self._fetcher.fetch(*to_fetch[key]), some))
            for key, fetched in zip(some, files, strict=True):
                file, size = check_image(subject_of(*to_fetch[key]), fetched, self._spec.dataset.max_image_pixels)
                self.stored[key] = StoredImage(self.writer.add(file), size)
