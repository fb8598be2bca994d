"""One rank's stretch of a micro batch, for sequence parallelism."""

from dataclasses import dataclass
from typing import Any

import torch

from finetune_trainer.data.tokens.encoding import IGNORED


@dataclass(frozen=True)
class SplitRows:
    """Wraps a collator that joins rows. The rows' lengths stay whole, since attention sees the whole sequence."""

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
