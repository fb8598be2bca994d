"""Rows for KTO: a prompt with one answer, and whether that is good."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from finetune_api.base import Json
from finetune_trainer.data.tokens.encoding import IGNORED, Encoded, Encoder
from finetune_trainer.data.tokens.token_files import read_batches
from finetune_trainer.run.records import Part

GOOD_COLUMN = "is_good"


@dataclass(frozen=True)
class EncodedRating(Encoded):
    is_good: bool


class RatingEncoder(Encoder):
    def encode(self, examples: Iterable[tuple[str, Any]], *, whole: bool = False) -> Iterator[list[Encoded]]:
        examples, again = itertools.tee(examples)
        for batch in super().encode(examples):
            yield [EncodedRating(**vars(row), is_good=not next(again)[1].is_undesirable) for row in batch]


def count_good_and_bad(path: Path, parts: Sequence[Part] = ()) -> tuple[float, float]:
    """With the file's `parts`, each row counts as often as an epoch takes it."""
    good = np.concatenate([each[GOOD_COLUMN].to_numpy(zero_copy_only=False) for each in read_batches(path)])
    weights = np.repeat([each.weight for each in parts], [each.sequences for each in parts]) if parts else 1
    return (good * weights).sum().item(), (~good * weights).sum().item()


def with_answer_of(row: Json, other: Json, most_tokens: int | None) -> Json:
    """The tokens of the row's prompt with the other's answer."""
    ours, theirs = (next(at for at, label in enumerate(each["labels"]) if label != IGNORED) for each in (row, other))
    return {name: (row[name][:ours] + other[name][theirs:])[:most_tokens] for name in ("input_ids", "labels")}
