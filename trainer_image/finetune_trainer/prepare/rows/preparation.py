"""Tokenizes a job's sources, splits their rows, and writes the token files that training and evaluation read."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from finetune_api.base import Json
from finetune_api.spec import JobSpec
from finetune_api.status.warnings import JobWarning
from finetune_trainer.data.dropped_rows import Drop, DropReport
from finetune_trainer.data.readers.row_source import RowSource
from finetune_trainer.data.readers.sources import skipped_warnings
from finetune_trainer.data.schedule import Schedule
from finetune_trainer.data.tokens import token_files
from finetune_trainer.data.tokens.encoding import Encoder
from finetune_trainer.data.tokens.token_files import EVAL_FILE, TRAIN_FILE, Counts, counted, read_batches
from finetune_trainer.prepare.rows.lengths import LengthRule
from finetune_trainer.prepare.rows.questions import write_questions
from finetune_trainer.prepare.rows.split import Selection, overlap_warnings, split_rows
from finetune_trainer.prepare.rows.tokenizing import (
    TokenCheck,
    TokenizedSource,
    refuse_many_faults,
    tokenize_source,
    unused_input_warnings,
)
from finetune_trainer.run.records import Part
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.scoring.numbers import number_warnings


@dataclass
class PreparedRows:
    """What the token files hold, for the facts and the warnings."""

    format: str
    dropped: int
    train: Counts = field(default_factory=Counts)  # of rows, before any packing
    eval: Counts = field(default_factory=Counts)
    parts: list[Part] = field(default_factory=list)
    longest_sequence: int = 0
    longest_eval_sequence: int = 0
    lowest_limit: int | None = None  # what longest_sequence becomes if 1% of the rows are dropped, where that is less
    has_long_rows: bool = False  # whether some row fares otherwise with maxLength unset than at its former default
    warnings: list[JobWarning] = field(default_factory=list)

    @property
    def heaviest_row(self) -> Json | None:
        rows = filter(None, (self.train.heaviest_row, self.eval.heaviest_row))
        return max(rows, key=lambda row: row["image_tokens"], default=None)

    def schedule(self, spec: JobSpec) -> Schedule:
        return Schedule.of(self.parts, spec.global_batch_size // spec.samples_per_row, spec.training.seed)


class RowPreparation:
    """Writes a job's token files into `folder`. It holds a batch of rows at a time, so its memory is flat."""

    def __init__(
        self, spec: JobSpec, encoder: Encoder, folder: Path, channel: AgentChannel, check: TokenCheck | None = None
    ) -> None:
        self._spec, self.encoder, self._folder, self._channel = spec, encoder, folder, channel
        self._check, self._numbers = check or TokenCheck(), itertools.count()
        self._rule = LengthRule(spec, encoder.max_length, is_device_limit=encoder.max_length == channel.job().row_limit)

    def run(self, training: list[RowSource], evaluation: list[RowSource], *, pack: bool = True) -> PreparedRows:
        spec, encoder = self._spec, self.encoder
        holds_out = spec.dataset.eval is not None and not evaluation
        train_sources = [self._tokenize(each, is_trained=True, is_evaluated=holds_out) for each in training]
        eval_sources = [self._tokenize(each, is_trained=False, is_evaluated=True) for each in evaluation]
        sources, drops = train_sources + eval_sources, DropReport(encoder.max_length, self._rule.cure)
        for source in sources:
            drops.add(source.drops)
        self._rule.refuse_too_many(drops, sum(len(each.lengths) for each in sources), has_images=self._has_images)
        for source in sources:
            refuse_many_faults(source, spec.dataset.max_dropped_fraction)
        if not encoder.renderer.is_for_a_stored_run:
            encoder.renderer.template_args.refuse_those_without_effect()

        formats = ", ".join(dict.fromkeys(source.reader.format for source in train_sources))
        prepared = PreparedRows(formats, sum(source.drops.dropped.total() for source in train_sources))
        trained, evaluated = split_rows(spec, train_sources, eval_sources)
        if encoder.images:
            encoder.images.writer.close()
        expected: list[str] = []
        if evaluated:
            self._write(EVAL_FILE, self._eval_sequences(evaluated, prepared))
            pending = [(each.questions, mask) for each, mask in evaluated if each.questions]
            expected = write_questions(self._folder, pending, spec.training.seed, encoder)
        self._write(TRAIN_FILE, self._train_sequences(trained, prepared, spec.dataset.packing if pack else "none"))
        self._note_lengths(sources, drops, prepared)
        prepared.warnings = [
            *unused_input_warnings(sources, encoder),
            *drops.warnings(),
            *number_warnings(spec.evaluation, expected),
            *skipped_warnings(training + evaluation),
            *overlap_warnings(trained, evaluated, encoder.max_length),
        ]
        for path in self._folder.glob("*.source"):
            path.unlink()
        return prepared

    @property
    def _has_images(self) -> bool:
        return bool(self.encoder.images and len(self.encoder.images.writer))

    def _tokenize(self, source: RowSource, **uses: bool) -> TokenizedSource:
        path = self._folder / f"{next(self._numbers)}.source"
        return tokenize_source(source, path, self.encoder, self._rule, self._check, self._channel.beat, **uses)

    def _write(self, name: str, batches: Iterator[Any]) -> None:
        if self._has_images:
            self._check.refuse_stray_image_tokens()
        else:
            batches = token_files.without_images(batches)
        token_files.write_batches(self._folder / name, batches)

    def _eval_sequences(self, rows: Selection, prepared: PreparedRows) -> Iterator[Any]:
        sequences = Counts()
        for source, mask in rows:
            batches = read_batches(source.path, mask)
            if self._rule.cuts and self._spec.dataset.packing == "wrapped":
                batches = token_files.cut(batches, self.encoder.max_length)
            yield from counted(self._in_sequences(source, counted(batches, prepared.eval)), sequences)
        prepared.longest_sequence = prepared.longest_eval_sequence = sequences.longest_row

    def _train_sequences(self, rows: Selection, prepared: PreparedRows, packing: str) -> Iterator[Any]:
        whole_rows = (int(each.lengths[mask].max(initial=0)) for each, mask in rows if not each.is_continued)
        length = max([self._rule.sequence_tokens, *(whole_rows if packing == "whole" else ())])
        for source, mask in rows:
            batches, sequences = counted(read_batches(source.path, mask), prepared.train), Counts()
            if packing != "wrapped":
                batches = self._in_sequences(source, batches)
            if packing != "none":
                batches = token_files.packed(batches, length, whole_rows=packing == "whole")
            for batch in counted(batches, sequences):
                self._channel.beat()
                yield batch
            prepared.parts.append(Part(sequences=sequences.rows, weight=source.opened.source.weight))
            prepared.longest_sequence = max(prepared.longest_sequence, sequences.longest_row)

    def _in_sequences(self, source: TokenizedSource, batches: Iterator[Any]) -> Iterator[Any]:
        if not source.is_continued:
            return batches
        return token_files.continued(batches, self._rule.sequence_tokens, self.encoder.begin_ids)

    def _note_lengths(self, sources: list[TokenizedSource], drops: DropReport, prepared: PreparedRows) -> None:
        rule, dataset = self._rule, self._spec.dataset
        longest = max(int(each.lengths.max()) for each in sources)
        is_all_wrapped = dataset.packing == "wrapped" and not dataset.eval
        prepared.has_long_rows = not is_all_wrapped and (drops.over_length > 0 or longest > rule.sequence_tokens)
        if rule.cuts:
            return
        # No limit shortens a packed sequence or a chunk of a text.
        chunks = [min(int(each.lengths.max()), rule.sequence_tokens) for each in sources if each.is_continued]
        floor = rule.sequence_tokens if dataset.packing != "none" else max(chunks, default=0)
        lengths = np.concatenate([each.lengths * (not each.is_continued) for each in sources])
        lowest = max(floor, rule.lowest_limit(lengths, drops.dropped[Drop.TOO_LONG]))
        prepared.lowest_limit = lowest if lowest < prepared.longest_sequence else None
