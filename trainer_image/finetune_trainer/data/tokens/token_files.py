"""The tokenized rows in the run folder, as Arrow streams that the ranks map into memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

from finetune_api.base import Json
from finetune_trainer.data.dropped_rows import DropReport
from finetune_trainer.data.images.image_file import IMAGE_COLUMN
from finetune_trainer.data.shared_starts import LEAST_SHARED, Tokens, common_start
from finetune_trainer.data.tokens.encoding import IGNORED, Encoded

TRAIN_FILE = "train.arrow"
EVAL_FILE = "eval.arrow"
_SCHEMA = pa.schema({"input_ids": pa.list_(pa.int32()), "labels": pa.list_(pa.int32()), "truncated": pa.bool_()})
IMAGE_COLUMNS = {IMAGE_COLUMN: pa.list_(pa.int32()), "image_tokens": pa.int32()}
_PACK_ROWS = 1000  # TRL's own number: more would fill the sequences no better
_PACK_TOKENS = 2**23


@dataclass
class Counts:
    """The totals of the rows that have passed through `counted`."""

    rows: int = 0
    truncated: int = 0
    tokens: int = 0
    learned: int = 0
    longest_row: int = 0
    images: int = 0
    image_tokens: int = 0
    heaviest_row: Json | None = None  # the one with the most tokens of images


def write_rows(path: Path, batches: Iterable[list[Encoded]], more_columns: dict[str, Any], drops: DropReport) -> None:
    schema = pa.schema([*_SCHEMA, *more_columns.items()])
    with pa.ipc.new_stream(str(path), schema) as writer:
        for batch in batches:
            for row in batch:
                drops.note(row.where, row.dropped, is_cut=row.truncated, template_token=row.template_token)
            if kept := [row for row in batch if not row.dropped]:
                columns = [[row.ids for row in kept], [row.labels for row in kept], [row.truncated for row in kept]]
                more = [[getattr(row, name) for row in kept] for name in more_columns]
                writer.write_batch(pa.record_batch(columns + more, schema=schema))


def read_batches(path: Path, chosen: NDArray[np.bool_] | None = None) -> Iterator[Any]:
    start = 0
    with pa.OSFile(str(path)) as file:
        for batch in pa.ipc.open_stream(file):
            part = batch if chosen is None else batch.filter(chosen[start : start + len(batch)])
            start += len(batch)
            if len(part):
                yield part


def write_batches(path: Path, batches: Iterator[Any]) -> None:
    first = next(batches)
    with pa.ipc.new_stream(str(path), first.schema) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)


def counted(batches: Iterable[Any], counts: Counts) -> Iterator[Any]:
    for batch in batches:
        lengths = batch["input_ids"].value_lengths().to_numpy()
        counts.rows += len(batch)
        counts.truncated += batch["truncated"].true_count if "truncated" in batch.schema.names else 0
        counts.tokens += int(lengths.sum())
        counts.learned += pa.compute.not_equal(batch["labels"].flatten(), IGNORED).true_count
        if IMAGE_COLUMN in batch.schema.names:
            tokens = batch["image_tokens"].to_numpy()
            counts.images += len(batch[IMAGE_COLUMN].flatten())
            counts.image_tokens += int(tokens.sum())
            if tokens.max() > (counts.heaviest_row or {}).get("image_tokens", 0):
                (counts.heaviest_row,) = batch.slice(int(tokens.argmax()), 1).to_pylist()
        counts.longest_row = max(counts.longest_row, int(sequence_lengths(batch).max()))
        yield batch


def sequence_lengths(batch: Any) -> NDArray[np.int32]:
    """Each row's number of tokens. For a pair it is the longer side's, since each side is a sequence of its own."""
    lengths: NDArray[np.int32] = batch["input_ids"].value_lengths().to_numpy()
    if "chosen_length" in batch.schema.names:
        chosen = batch["chosen_length"].to_numpy()
        lengths = np.maximum(chosen, lengths - chosen)
    return lengths


def without_images(batches: Iterable[Any]) -> Iterator[Any]:
    return (batch.select([name for name in batch.schema.names if name not in IMAGE_COLUMNS]) for batch in batches)


def cut(batches: Iterable[Any], max_length: int) -> Iterator[Any]:
    for batch in batches:
        columns = [pa.compute.list_slice(batch[name], 0, max_length) for name in ("input_ids", "labels")]
        yield pa.record_batch([*columns, batch["truncated"]], schema=_SCHEMA)


def continued(batches: Iterable[Any], length: int, begin_ids: list[int]) -> Iterator[Any]:
    """Each row of more than `length` tokens goes on in further sequences, and every token is still learned once."""
    for batch in batches:
        if sequence_lengths(batch).max() <= length:
            yield batch
            continue
        rows = zip(*(batch[name].to_numpy(zero_copy_only=False) for name in ("input_ids", "labels")), strict=True)
        chunks = [
            (number, *each)
            for number, (ids, labels) in enumerate(rows)
            for each in _chunks(ids, labels, length, begin_ids)
        ]
        numbers, ids, labels = zip(*chunks, strict=True)
        others = batch.drop_columns(["input_ids", "labels"]).take(numbers).columns
        yield pa.record_batch([ids, labels, *others], schema=batch.schema)


def _chunks(
    ids: NDArray[np.int32], labels: NDArray[np.int32], length: int, begin_ids: list[int]
) -> Iterator[tuple[NDArray[np.int32], NDArray[np.int32]]]:
    """Nothing predicts a sequence's first token, so a later chunk begins with the token before its own."""
    if (labels[1:length] != IGNORED).any():
        yield ids[:length], labels[:length]
    opening, unlearned = np.array(begin_ids, np.int32), np.full(len(begin_ids) + 1, IGNORED, np.int32)
    step = max(1, length - len(unlearned))
    for start in range(length, len(ids), step):
        if ((own := labels[start : start + step]) != IGNORED).any():
            yield np.concatenate([opening, ids[start - 1 : start + step]]), np.concatenate([unlearned, own])


def packed(batches: Iterable[Any], max_length: int, *, whole_rows: bool) -> Iterator[Any]:
    """TRL packs, a window of rows at a time."""
    from datasets import Dataset
    from trl import pack_dataset

    for window in _windows(batches):
        rows = Dataset(pa.Table.from_batches(window).select(["input_ids", "labels"]), fingerprint="unused")
        options = {"batch_size": None, "new_fingerprint": "packed"}
        table = pack_dataset(rows, max_length, "bfd" if whole_rows else "wrapped", options).data.table
        table = table.cast(pa.schema(dict.fromkeys(table.schema.names, pa.list_(pa.int32()))))
        for batch in table.to_batches():
            # A wrapped sequence may hold nothing but a long prompt.
            teaches = [bool((labels[1:] != IGNORED).any()) for labels in batch["labels"].to_numpy(zero_copy_only=False)]
            if any(teaches):
                yield batch.filter(teaches)


def row_lengths(path: Path) -> NDArray[np.int32]:
    with pa.memory_map(str(path)) as file:
        return np.concatenate([batch["input_ids"].value_lengths().to_numpy() for batch in pa.ipc.open_stream(file)])


class SequenceReader:
    """The sequences that a token file's rows consist of: a pair's two sides, the rows of a pack, or just one."""

    def __init__(self, path: Path) -> None:
        self._table = pa.ipc.open_stream(pa.memory_map(str(path))).read_all()

    def __call__(self, row: int) -> list[Tokens]:
        table = self._table
        ids = table["input_ids"][row].values.to_numpy()
        if "chosen_length" in table.column_names:
            return np.split(ids, [table["chosen_length"][row].as_py()])
        if "seq_lengths" in table.column_names:
            return np.split(ids, np.cumsum(table["seq_lengths"][row].as_py())[:-1])
        return [ids]


def start_of_all_rows(path: Path) -> int:
    """How many tokens every row begins with, or 0 if they are too few to be shared."""
    start = None
    for batch in read_batches(path):
        for ids in batch["input_ids"].to_numpy(zero_copy_only=False):
            start = ids if start is None else start[: common_start(start, ids)]
            if len(start) < LEAST_SHARED:
                return 0
    return 0 if start is None else len(start)


def _windows(batches: Iterable[Any]) -> Iterator[list[Any]]:
    window: list[Any] = []
    for batch in batches:
        window.append(batch)
        if sum(map(len, window)) >= _PACK_ROWS or sum(each["input_ids"].nbytes for each in window) >= 4 * _PACK_TOKENS:
            yield window
            window = []
    if window:
        yield window
