"""Wrappers of a collator, which add to a micro batch what the model or the layout needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from finetune_trainer.data.images.image_file import IMAGE_COLUMN, ImageReader
from finetune_trainer.data.images.processing import ImageProcessor
from finetune_trainer.data.tokens.encoding import IGNORED
from finetune_trainer.models.attention import row_bounds
from finetune_trainer.models.joined_rows import shares_starts, with_shared_starts

_TRLS_BOUNDS = ("cu_seq_lens_", "max_length_", "seq_idx")


@dataclass(frozen=True)
class WithImages:
    """Adds the rows' images to the batch of a collator that pads."""

    collate: Any
    processor: ImageProcessor
    images: ImageReader | Sequence[Any]
    # Ranks that share weights must all pass through the tower, or those with an image would wait for the others.
    always_an_image: bool = False

    def __call__(self, rows: list[Any]) -> dict[str, Any]:
        images = [[self.images[number] for number in row.get(IMAGE_COLUMN, ())] for row in rows]
        if self.always_an_image and not any(images):
            shortest = min(range(len(rows)), key=lambda index: len(rows[index]["input_ids"]))
            rows = [self._with_a_dummy_image(row) if index == shortest else row for index, row in enumerate(rows)]
            images[shortest] = [self.processor.small_image]
        batch: dict[str, Any] = self.collate(rows)
        return batch | self.processor.inputs_for(images, batch["input_ids"]) if any(images) else batch

    def _with_a_dummy_image(self, row: Any) -> Any:
        """At the end, where no learned token sees it."""
        ids = self.processor.small_image_ids
        return row | {"input_ids": row["input_ids"] + ids, "labels": row["labels"] + [IGNORED] * len(ids)}


@dataclass(frozen=True)
class SplitRows:
    """One rank's part of joined rows, for sequence parallelism. Attention sees all, so the lengths stay whole."""

    collate: Any
    pad_id: int
    part: int
    parts: int

    def __call__(self, rows: list[Any]) -> dict[str, Any]:
        if missing := -sum(len(row["input_ids"]) for row in rows) % self.parts:
            padding = {"input_ids": [self.pad_id] * missing, "labels": [IGNORED] * missing, "seq_lengths": [missing]}
            rows = [*rows, {name: value for name, value in padding.items() if name in rows[0]}]
        batch: dict[str, Any] = self.collate(rows)
        # Before the split, since the last token of a stretch predicts the first of the next.
        batch["shift_labels"] = torch.nn.functional.pad(batch["labels"][:, 1:], (0, 1), value=IGNORED)
        for name in batch.keys() & {"input_ids", "position_ids", "labels", "shift_labels"}:
            batch[name] = batch[name].chunk(self.parts, dim=1)[self.part].contiguous()
        return batch


def with_row_lengths(collate: Any, model: Any, rows: list[Any]) -> Any:
    """Adds the bounds of joined rows, in place of TRL's for the flash-attn package, and shares their starts."""
    lengths = (length for row in rows for length in row.get("seq_lengths", [len(row["input_ids"])]))
    batch = {name: each for name, each in collate(rows).items() if not name.startswith(_TRLS_BOUNDS)}
    batch |= row_bounds(tuple(lengths))
    return with_shared_starts(batch) if shares_starts(model) else batch
