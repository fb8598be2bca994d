"""The rows of a token file, and their order as one rank's micro batches."""

from collections.abc import Iterator
from typing import Any

from datasets import Dataset

from finetune_trainer.data.micro_batches import FILLER
from finetune_trainer.data.tokens.encoding import IGNORED
from finetune_trainer.data.tokens.token_files import TRAIN_FILE, row_lengths
from finetune_trainer.loop.context import Context
from finetune_trainer.models.attention import row_bounds

_TRLS_BOUNDS = ("cu_seq_lens_", "max_length_", "seq_idx")


class Rows:
    """A token file's rows, and the filler."""

    def __init__(self, dataset: Dataset, pad_id: int) -> None:
        self._dataset = dataset
        self._filler: dict[str, Any] = {"input_ids": [pad_id] * 2, "labels": [IGNORED] * 2}
        if "seq_lengths" in dataset.column_names:
            self._filler["seq_lengths"] = [2]

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        return self._filler if index == FILLER else self._dataset[index]


class MicroBatches:
    """The rest of the run as one epoch, so that Trainer's own reckoning of epochs never applies."""

    def __init__(self, context: Context, steps_done: int) -> None:
        self._schedule, self._share = context.schedule, context.share
        self._steps = range(steps_done + 1, context.total_steps + 1)
        self._accumulation = context.plan.gradient_accumulation
        self._lengths = row_lengths(context.folder.prepared / TRAIN_FILE)

    def __len__(self) -> int:
        return len(self._steps) * self._accumulation

    def __iter__(self) -> Iterator[list[int]]:
        for step in self._steps:
            yield from self._share.micro_batches(self._schedule.rows_of(step), self._lengths, self._accumulation)


def with_row_lengths(collate: Any, rows: list[Any]) -> Any:
    """In place of the bounds that TRL makes for the flash-attn package."""
    lengths = (length for row in rows for length in row.get("seq_lengths", [len(row["input_ids"])]))
    batch = {name: each for name, each in collate(rows).items() if not name.startswith(_TRLS_BOUNDS)}
    return batch | row_bounds(tuple(lengths))
