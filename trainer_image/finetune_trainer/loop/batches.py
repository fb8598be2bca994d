"""The rows of a token file, and their order as one rank's micro batches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from datasets import Dataset

from finetune_trainer.data.micro_batches import FILLER
from finetune_trainer.data.tokens.encoding import IGNORED


class Rows:
    """A token file's rows, and a filler with nothing to learn for a rank that has no row."""

    def __init__(self, dataset: Dataset, pad_id: int) -> None:
        self._dataset = dataset
        self._filler: dict[str, Any] = {"input_ids": [pad_id] * 2, "labels": [IGNORED] * 2}
        if "seq_lengths" in dataset.column_names:
            self._filler["seq_lengths"] = [2]

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        return self._filler if index == FILLER else self._dataset[index]


class PlacedRows(Rows):
    """Each also has its place in a table of the training rows and then the evaluation rows."""

    def __init__(self, dataset: Dataset, filler: dict[str, Any], first_place: int) -> None:
        self._dataset, self._filler, self._first_place = dataset, filler, first_place

    def __getitem__(self, index: int) -> Any:
        return super().__getitem__(index) | {"place": FILLER if index == FILLER else self._first_place + index}


@dataclass(frozen=True)
class MicroBatches:
    """The rest of the run as one epoch, so that Trainer's own reckoning of epochs never applies."""

    steps: range
    per_step: int
    of_step: Callable[[int], Iterable[list[int]]]

    def __len__(self) -> int:
        return len(self.steps) * self.per_step

    def __iter__(self) -> Iterator[list[int]]:
        for step in self.steps:
            yield from self.of_step(step)
