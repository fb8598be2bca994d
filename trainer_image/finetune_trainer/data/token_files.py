"""The tokenized rows in the run folder, as Arrow streams that the ranks map into memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from finetune_trainer.data.encoding import Encoded

TRAIN_FILE = "train.arrow"
EVAL_FILE = "eval.arrow"
_SCHEMA = pa.schema({"input_ids": pa.list_(pa.int32()), "labels": pa.list_(pa.int32()), "truncated": pa.bool_()})


@dataclass
class Counts:
    rows: int = 0
    truncated: int = 0
    tokens: int = 0
    longest_row: int = 0


def write_rows(path: Path, batches: Iterable[list[Encoded]]) -> int:
    """Returns how many rows were dropped because they teach nothing."""
    dropped = 0
    with pa.ipc.new_stream(str(path), _SCHEMA) as writer:
        for batch in batches:
            kept = [row for row in batch if not row.teaches_nothing]
            dropped += len(batch) - len(kept)
            if kept:
                columns = [[row.ids for row in kept], [row.labels for row in kept], [row.truncated for row in kept]]
                writer.write_batch(pa.record_batch(columns, schema=_SCHEMA))
    return dropped


def move_rows(source: Path, target: Path, chosen: NDArray[np.bool_]) -> None:
    whole = source.rename(source.with_suffix(".whole"))
    with (
        pa.OSFile(str(whole)) as file,
        pa.ipc.new_stream(str(source), _SCHEMA) as staying,
        pa.ipc.new_stream(str(target), _SCHEMA) as moving,
    ):
        start = 0
        for batch in pa.ipc.open_stream(file):
            mask = chosen[start : start + len(batch)]
            start += len(batch)
            for writer, part in ((staying, batch.filter(~mask)), (moving, batch.filter(mask))):
                if len(part):
                    writer.write_batch(part)
    whole.unlink()


def count_rows(path: Path) -> Counts:
    counts = Counts()
    with pa.OSFile(str(path)) as file:
        for batch in pa.ipc.open_stream(file):
            lengths = batch["input_ids"].value_lengths().to_numpy()
            counts.rows += len(batch)
            counts.truncated += batch["truncated"].true_count
            counts.tokens += int(lengths.sum())
            counts.longest_row = max(counts.longest_row, int(lengths.max()))
    return counts


def row_lengths(path: Path) -> NDArray[np.int32]:
    with pa.memory_map(str(path)) as file:
        return np.concatenate([batch["input_ids"].value_lengths().to_numpy() for batch in pa.ipc.open_stream(file)])
