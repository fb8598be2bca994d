"""Parquet and Arrow. A few stored bytes can stand for gigabytes, so each step of decoding has a limit of memory."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as parquet

from finetune_api.base import Json
from finetune_api.quantities import GIB, MIB
from finetune_trainer.data.cells import without_nested_nulls
from finetune_trainer.data.errors import bad
from finetune_trainer.data.limits import MAX_ROW_CHARACTERS, each_within_memory, memory_limit, too_long
from finetune_trainer.data.readers.interface import UNREAD_FILES, Row
from finetune_trainer.data.readers.opening import StoredFile, unpacked

MAGIC = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
# A Parquet page or an Arrow record batch cannot be unpacked in parts. It may take this, and a multiple of the file.
MAX_BLOCK_BYTES = GIB
_BLOCK_BYTES_PER_STORED_BYTE = 10
_ARGUMENTS = ("arguments", "args", "input", "response")  # in a call, or in a result
_HAS_ARGUMENTS = re.compile(rf"\b({'|'.join(_ARGUMENTS)}): struct")
_HOLDS_FILES = re.compile(r"\bbytes: (large_)?binary")  # as the datasets library stores an image
_BATCH_ROWS = 256
_BATCH_BYTES = 128 * MIB  # rows that need more are taken one at a time


def table_rows(path: StoredFile, subject: str, is_used: Callable[[str], bool]) -> Iterator[Row]:
    number = 1
    with unpacked(path, subject) as plain, pa.OSFile(str(plain)) as file:
        try:
            for row in rows_of_batches(*_open(file, is_used), is_used):
                where = f"{subject} row {number}"
                if _characters(row) > MAX_ROW_CHARACTERS:
                    raise too_long(where)
                yield where, row
                number += 1
        except (MemoryError, pa.ArrowCapacityError) as error:
            raise bad(
                f"{subject} row {number}, with the rows that are stored in one block with it, needs more than "
                f"{MAX_BLOCK_BYTES // GIB} GiB to unpack. Keep each row under {MAX_ROW_CHARACTERS:,} characters, and "
                "write the file with smaller row groups or batches."
            ) from error
        except (pa.ArrowException, UnicodeError) as error:
            raise bad(f"{subject} is no whole Parquet or Arrow file: {error}") from error


def rows_of_batches(schema: Any, batches: Iterable[Any], is_used: Callable[[str], bool]) -> Iterator[Json]:
    """Unused columns, which may be images, are never decoded. Their names stay, for an error to list."""
    unused = {each.name: UNREAD_FILES if _HOLDS_FILES.search(str(each.type)) else None for each in schema}
    for batch in batches:
        used = batch.select([name for name in batch.schema.names if is_used(name)])
        with_calls = [field.name for field in used.schema if _HAS_ARGUMENTS.search(str(field.type))]
        for start in range(0, len(batch), _BATCH_ROWS):
            count = min(_BATCH_ROWS, len(batch) - start)
            for row in _as_rows(used.slice(start, count)) if used.num_columns else [{}] * count:
                yield unused | row | {name: _without_null_arguments(row[name]) for name in with_calls}


def _without_null_arguments(value: Any) -> Any:
    """A table gives each tool call the arguments of all others, as nulls."""
    if isinstance(value, dict):
        return {k: without_nested_nulls(v) if k in _ARGUMENTS else _without_null_arguments(v) for k, v in value.items()}
    return list(map(_without_null_arguments, value)) if isinstance(value, list) else value


def _as_rows(batch: Any) -> Iterator[Json]:
    """Arrow holds a repeated value once, and Python once for each row."""
    try:
        with memory_limit(_BATCH_BYTES):
            rows = batch.to_pylist()
    except MemoryError:
        rows = None
    if rows is None:
        singles = (batch.slice(index, 1).to_pylist()[0] for index in range(len(batch)))
        rows = each_within_memory(MAX_BLOCK_BYTES, singles)
    yield from rows


def _open(file: Any, is_used: Callable[[str], bool]) -> tuple[Any, Iterable[Any]]:
    magic, block_bytes = file.read(6), MAX_BLOCK_BYTES + _BLOCK_BYTES_PER_STORED_BYTE * file.size()
    file.seek(0)
    with _using_malloc():
        if magic.startswith(b"PAR1"):
            table = parquet.ParquetFile(file, buffer_size=MIB, pre_buffer=False)
            names = table.schema_arrow.names
            used = [name for name in names if is_used(name)] or names[:1]
            return table.schema_arrow, _parquet_batches(table, used, block_bytes)
        options = pa.ipc.IpcReadOptions(use_threads=False)  # a thread could not start at the limit
        if magic == b"ARROW1":
            reader = pa.ipc.open_file(file, options=options)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = batches = pa.ipc.open_stream(file, options=options)
    return reader.schema, each_within_memory(block_bytes, iter(batches))


@contextmanager
def _using_malloc() -> Iterator[None]:
    """For the readers that are made within it. Arrow's own allocator reserves a GiB ahead, which no limit would see."""
    pool = pa.default_memory_pool()
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        pa.set_memory_pool(pool)


def _parquet_batches(table: Any, columns: list[str], block_bytes: int) -> Iterator[Any]:
    def batches(group: int, rows: int, limit: int) -> Iterator[Any]:
        return each_within_memory(limit, table.iter_batches(rows, [group], columns, use_threads=False))

    for group in range(table.num_row_groups):
        rows_given = 0
        try:
            for batch in batches(group, _BATCH_ROWS, _BATCH_BYTES):
                yield batch
                rows_given += len(batch)
            continue
        except (MemoryError, pa.ArrowCapacityError):
            pass
        yield from itertools.islice(batches(group, 1, block_bytes), rows_given, None)


def _characters(value: Any) -> int:
    if isinstance(value, str):
        return len(value)
    if isinstance(value, dict):
        return sum(map(_characters, value.values()))
    return len(value) + sum(map(_characters, value)) if isinstance(value, list | tuple) else 0
