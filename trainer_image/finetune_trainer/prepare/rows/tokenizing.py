"""Tokenizes one source into a temporary file, a batch at a time, and refuses what could not be learned."""

import itertools
import logging
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from finetune_api.spec import JobSpec
from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.data.dropped_rows import DropReport
from finetune_trainer.data.errors import bad, quoted_names
from finetune_trainer.data.formats.example_reader import ExampleReader
from finetune_trainer.data.formats.image_placement import ImagePlacer
from finetune_trainer.data.readers.interface import Row
from finetune_trainer.data.readers.row_source import RowSource
from finetune_trainer.data.tokens import token_files
from finetune_trainer.data.tokens.encoding import Encoded, Encoder
from finetune_trainer.data.tokens.token_files import Counts, counted, read_batches, sequence_lengths
from finetune_trainer.methods import method_of
from finetune_trainer.prepare.rows.lengths import LengthRule
from finetune_trainer.prepare.rows.notes import RowNotes

if TYPE_CHECKING:  # its HTTP client is slow to load
    from finetune_trainer.prepare.rows.teacher import Teacher

logger = logging.getLogger(__name__)
_FEW_ROWS, _FEW_OF_A_SOURCE = 5, 0.1  # that may be dropped for a fault, unless dataset.maxDroppedFraction is set


class TokenCheck:
    """Finds the tokens that would crash a step: those with no embedding, and an image's where there is none."""

    def __init__(self, tokenizer: Any = None, embedded: int = 2**31, image_token_id: int | None = None) -> None:
        self._tokenizer, self._embedded, self._image_token_id = tokenizer, embedded, image_token_id
        self._stray: str | None = None

    def __call__(self, batch: list[Encoded]) -> list[Encoded]:
        for row in (row for row in batch if not row.dropped):
            ids = row.ids[row.ids != self._image_token_id] if row.image_numbers else row.ids
            if (largest := int(np.max(ids))) >= self._embedded:
                raise bad(
                    f"{row.where} has the token {self._tokenizer.convert_ids_to_tokens(largest)}, which the tokenizer "
                    "knows and the model has no embedding for. Remove it from the row, or from the chat template."
                )
            if self._image_token_id is not None and not self._stray and self._image_token_id in ids:
                self._stray = row.where
        return batch

    def refuse_stray_image_tokens(self) -> None:
        """Refuses an image's token with no image. Call it only for a run with images; in others it is plain text."""
        if self._stray:
            token = self._tokenizer.convert_ids_to_tokens(self._image_token_id)
            raise bad(f"{self._stray} has {token}, the model's token for an image, but no image. Remove the token.")


@dataclass(frozen=True, eq=False)
class TokenizedSource:
    """A source's rows as tokens in a file, before they are split into training and evaluation rows."""

    opened: RowSource
    path: Path
    reader: ExampleReader
    notes: RowNotes
    drops: DropReport
    lengths: NDArray[np.int32]  # one for each row that was kept
    is_continued: bool  # whether a long row of it goes on in another sequence

    def discard(self) -> None:
        """Removes its temporary files."""
        self.path.unlink()
        self.notes.fingerprints.unlink()
        if self.notes.questions:
            self.notes.questions.close()


def open_reader(
    source: RowSource, encoder: Encoder, spec: JobSpec, beat: Callable[[], None], *, has_a_teacher: bool
) -> tuple[ExampleReader, Iterator[Row]]:
    """The method's reader for a source, and the rows that it is to read."""
    placer = ImagePlacer(encoder.images.why_no_images, source.locate) if encoder.images else None
    reader = method_of(spec).reader(source.field, source.source, source.derives_from, placer)
    reader.is_for_a_stored_run, reader.columns.needs_answers = encoder.renderer.is_for_a_stored_run, not has_a_teacher

    def rows() -> Iterator[Row]:
        for row in source.rows(reader.columns):
            beat()
            yield row

    return reader, rows()


def tokenize_source(
    source: RowSource,
    path: Path,
    encoder: Encoder,
    rule: LengthRule,
    check: TokenCheck,
    beat: Callable[[], None],
    notes: RowNotes,
    teacher: "Teacher | None",
    *,
    is_trained: bool,
) -> TokenizedSource:
    method, is_wrapped = method_of(rule.spec), rule.spec.dataset.packing == "wrapped"
    reader, rows = open_reader(source, encoder, rule.spec, beat, has_a_teacher=teacher is not None)
    examples = notes.reading(reader, rows, teacher.filled if teacher else partial(method.with_additions, source.job))
    examples = itertools.chain(list(itertools.islice(examples, 1)), examples)  # the first row tells the format
    is_continued = not rule.cuts and (is_wrapped or reader.format == "text")
    encoded = map(rule.applied_to, encoder.encode(examples, whole=is_continued or (is_wrapped and is_trained)))
    encoded = map(notes.keep, encoded)
    drops, counts = DropReport(encoder.max_length, rule.cure), Counts()
    token_files.write_rows(path, map(check, encoded), method.columns | token_files.IMAGE_COLUMNS, drops)
    notes.finish()

    lengths, dropped = list(map(sequence_lengths, counted(read_batches(path), counts))), drops.dropped.total()
    for where in drops.too_long:
        logger.info(f"{where} has more than {encoder.max_length:,} tokens.")
    if counts.rows == 0 and dropped:
        raise bad(f"{source.subject}: all {dropped} rows were dropped: {drops.describe_dropped()}")
    if counts.rows == 0:
        raise bad(f"{source.subject} has no rows in split {source.source.split}.")
    cut = f"{counts.truncated:,} cut to {encoder.max_length} tokens, " * rule.cuts
    logger.info(
        f"{source.subject}: {counts.rows:,} {reader.format} rows with {counts.tokens:,} tokens; {cut}"
        f"{dropped:,} dropped."
    )
    return TokenizedSource(source, path, reader, notes, drops, np.concatenate(lengths), is_continued)


def refuse_many_faults(source: TokenizedSource, max_fraction: float | None) -> None:
    """Refuses a source with many faulty rows: the rest is no fair sample, and most often a column is wrong."""
    faulty = source.drops.faulty
    total = len(source.lengths) + faulty
    if faulty > (max(_FEW_ROWS, _FEW_OF_A_SOURCE * total) if max_fraction is None else round(max_fraction * total, 6)):
        raise bad(
            f"{source.opened.subject}: {faulty:,} of {total:,} rows cannot be learned: "
            f"{source.drops.describe_dropped()} Mend them, check {source.opened.field}.columns, or set "
            f"dataset.maxDroppedFraction to {math.ceil(100 * faulty / total) / 100:g} to go on with the rest."
        )


def _of_overlooked_answers(source: TokenizedSource) -> str | None:
    """With a teacher, a column of answers with an unusual name gives no error."""
    columns, column = (
        source.reader.columns,
        {"promptCompletion": "completion", "alpaca": "output"}.get(source.reader.format),
    )
    others = [name for name in source.notes.column_names if name not in columns.taken and not columns.is_used(name)]
    if columns.needs_answers or not (column and others) or columns.was_taken(column):
        return None
    field = source.opened.field
    return (
        f"The teacher answers every row of {field}.uri. If answers of your own are in {quoted_names(others, 8)}, name "
        f"that in {field}.columns.{column}."
    )


def unused_input_warnings(sources: list[TokenizedSource], encoder: Encoder) -> Iterator[JobWarning]:
    """Warns of the flags, columns and template variables that the rows have and that change nothing."""
    sentences = []
    if flags := "; ".join(dict.fromkeys(flag for each in sources for flag in each.reader.unused.flags)):
        sentences.append(
            f"Some turns have a flag that changes nothing: {flags}. To keep an answer from being learned, give it "
            "train: false."
        )
    unused = {each.opened.field: names for each in sources if (names := each.reader.unused.names)}
    if listed := "; ".join(f"{quoted_names(names, 8)} of {field}.uri" for field, names in unused.items()):
        sentences.append(
            f"The model never sees {listed}. Name a column in dataset.columns, or put it into the prompt or the "
            "answer with dataset.derive. If it is not needed, nothing is wrong."
        )
        if encoder.images and encoder.images.why_no_images and re.search('(?i)"images?"', listed):
            sentences.append(f"No image can be used, since {encoder.images.why_no_images}.")
    sentences += filter(None, map(_of_overlooked_answers, sources))
    if sentences:
        yield warning(WarningReason.UNUSED_COLUMNS, " ".join(sentences))
    if unknown := encoder.renderer.template_args.unread:
        yield warning(
            WarningReason.UNUSED_TEMPLATE_ARGS,
            f"No chat template reads {', '.join(unknown)}, which dataset.templateArgs or a row's "
            "chat_template_kwargs sets. The rows are as it asks all the same, so it can be removed.",
        )
