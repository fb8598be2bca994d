"""Adds the rows' images to a micro batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from finetune_trainer.data.images.image_file import IMAGE_COLUMN, ImageReader
from finetune_trainer.data.images.processing import ImageProcessor
from finetune_trainer.data.tokens.encoding import IGNORED


@dataclass(frozen=True)
class WithImages:
    """Wraps a collator that pads."""

    collate: Any
    processor: ImageProcessor
    images: ImageReader | Sequence[Any]
    # Ranks that share weights must all pass through the tower, or those with an image would wait for the others.
    always_an_image: bool = False

    def __call__(self, rows: list[Any]) -> dict[str, Any]:
        images = [[self.images[number] for number in row.get(IMAGE_COLUMN, ())] for row in rows]
        if self.always_an_image and not any(images):
            shortest = min(range(len(rows)), key=lambda index: len(rows[index]["input_ids"]))
            rows = [self._with_an_idle_image(row) if index == shortest else row for index, row in enumerate(rows)]
            images[shortest] = [self.processor.small_image]
        batch: dict[str, Any] = self.collate(rows)
        return batch | self.processor.inputs_for(images, batch["input_ids"]) if any(images) else batch

    def _with_an_idle_image(self, row: Any) -> Any:
        """At the end, where no learned token sees it."""
        ids = self.processor.small_image_ids
        return row | {"input_ids": row["input_ids"] + ids, "labels": row["labels"] + [IGNORED] * len(ids)}
