"""Parquet and Arrow."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as parquet

from finetune_api.base import Json
from finetune_trainer.data.errors import bad
from finetune_trainer.data.readers.opening import compression_of, open_bytes

MAGIC = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
_BATCH_ROWS = 256


def table_rows(path: Path, subject: str, is_used: Callable[[str], bool]) -> Iterator[tuple[str, Json]]:
    with ExitStack() as stack:
        if compression_of(path):  # both formats are read from their end
            plain = stack.enter_context(tempfile.NamedTemporaryFile())
            shutil.copyfileobj(stack.enter_context(open_bytes(path)), plain)
            plain.flush()
            path = Path(plain.name)
        try:
            names, batches = _open(stack.enter_context(pa.OSFile(str(path))), is_used)
            for number, row in enumerate(rows_of_batches(names, batches, is_used), 1):
                yield f"{subject} row {number}", row
        except (pa.ArrowException, UnicodeError) as error:
            raise bad(f"{subject} is no whole Parquet or Arrow file: {error}") from error


def rows_of_batches(names: list[str], batches: Iterable[Any], is_used: Callable[[str], bool]) -> Iterator[Json]:
    """Unused columns, which may be images, are never decoded. Their names stay, for an error to list."""
    unused = dict.fromkeys(names)
    for batch in batches:
        used = batch.select([name for name in batch.schema.names if is_used(name)])
        for start in range(0, len(batch), _BATCH_ROWS):
            count = min(_BATCH_ROWS, len(batch) - start)
            for row in used.slice(start, count).to_pylist() if used.num_columns else [{}] * count:
                yield unused | row


def _open(file: Any, is_used: Callable[[str], bool]) -> tuple[list[str], Iterable[Any]]:
    magic = file.read(6)
    file.seek(0)
    if magic.startswith(b"PAR1"):
        table = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        names = table.schema_arrow.names
        return names, table.iter_batches(_BATCH_ROWS, columns=[name for name in names if is_used(name)] or names[:1])
    if magic == b"ARROW1":
        reader = pa.ipc.open_file(file)
        return reader.schema.names, map(reader.get_batch, range(reader.num_record_batches))
    stream = pa.ipc.open_stream(file)
    return stream.schema.names, stream
