"""The run's own copy of its images: an Arrow file with a batch for each, which the rows name by its number."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash
from PIL import Image

from finetune_trainer.data.images.decoding import pixels_of

IMAGE_FILE = "images.arrow"
IMAGE_COLUMN = "image_numbers"  # of a token file. TRL would take rows with a column named images for untokenized
_SCHEMA = pa.schema({"file": pa.binary()})


class ImageWriter:
    """Keeps each image once, and writes nothing if there is none."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / IMAGE_FILE
        self._numbers: dict[int, int] = {}
        self.digests: list[int] = []  # of each image's file, by its number
        self._writer: Any = None

    def __len__(self) -> int:
        return len(self._numbers)

    def add(self, file: bytes) -> int:
        if (digest := xxhash.xxh3_128_intdigest(file)) not in self._numbers:
            self._writer = self._writer or pa.ipc.new_file(str(self._path), _SCHEMA)
            self._writer.write_batch(pa.record_batch([[file]], schema=_SCHEMA))
            self._numbers[digest] = len(self._numbers)
            self.digests.append(digest)
        return self._numbers[digest]

    def close(self) -> None:
        if self._writer:
            self._writer.close()


class ImageReader:
    """Gives the run's stored images by their numbers, one at a time."""

    def __init__(self, folder: Path) -> None:
        self._file = pa.ipc.open_file(pa.OSFile(str(folder / IMAGE_FILE)))

    def __getitem__(self, number: int) -> Image.Image:
        return pixels_of(self._file.get_batch(number)["file"][0].as_py())
