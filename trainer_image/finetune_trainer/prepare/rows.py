"""Tokenizes the training and the evaluation rows into the run folder."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_trainer.data.encoding import Encoder
from finetune_trainer.data.examples import ExampleReader
from finetune_trainer.data.schedule import held_out
from finetune_trainer.data.sources import OpenSource, Row
from finetune_trainer.data.token_files import EVAL_FILE, TRAIN_FILE, Counts, count_rows, move_rows, write_rows
from finetune_trainer.reporting.exchange import Exchange


@dataclass(frozen=True)
class PreparedRows:
    format: str
    dropped: int
    train: Counts
    eval: Counts


def tokenize_rows(
    spec: JobSpec, sources: list[OpenSource], encoder: Encoder, folder: Path, exchange: Exchange
) -> PreparedRows:
    train, evaluation = folder / TRAIN_FILE, folder / EVAL_FILE
    row_format, dropped, counts = _tokenize(sources[0], encoder, train, exchange)
    if len(sources) > 1:
        return PreparedRows(row_format, dropped, counts, _tokenize(sources[1], encoder, evaluation, exchange)[2])
    wanted = spec.dataset.eval
    if wanted is None:
        return PreparedRows(row_format, dropped, counts, Counts())

    count = wanted.rows or max(1, round((wanted.fraction or 0) * counts.rows))
    if count >= counts.rows:
        raise JobError(
            Reason.INVALID_DATASET,
            f"dataset.eval would hold out {count} of the {counts.rows} rows, and leave none to train on. Lower "
            f"dataset.eval.{'rows' if wanted.rows else 'fraction'}.",
        )
    move_rows(train, evaluation, held_out(counts.rows, count, spec.training.seed))
    return PreparedRows(row_format, dropped, count_rows(train), count_rows(evaluation))


def _tokenize(source: OpenSource, encoder: Encoder, path: Path, exchange: Exchange) -> tuple[str, int, Counts]:
    def rows() -> Iterator[Row]:
        for row in source.rows():
            exchange.beat()
            yield row

    reader = ExampleReader(source.field, source.source)
    dropped = write_rows(path, encoder.encode(reader.read(rows())))
    counts = count_rows(path)
    subject = f"{source.field}.uri: {source.source.uri}"
    if counts.rows == 0 and dropped:
        raise JobError(
            Reason.INVALID_DATASET,
            f"{subject}: all {dropped} rows were dropped, since none has a token to learn within its first "
            f"{encoder.max_length}. Raise dataset.maxLength, and check that the rows have answers.",
        )
    if counts.rows == 0:
        raise JobError(Reason.INVALID_DATASET, f"{subject} has no rows in split {source.source.split}.")
    print(
        f"{subject}: {counts.rows:,} {reader.format} rows with {counts.tokens:,} tokens; {counts.truncated:,} cut to "
        f"{encoder.max_length} tokens, {dropped:,} dropped with nothing to learn."
    )
    return reader.format, dropped, counts
