"""Tokenizes the training and the evaluation rows into a folder, a batch at a time."""

import itertools
import logging
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.data.dropped_rows import Drop, DropReport, counted_rows
from finetune_trainer.data.formats.image_placement import ImagePlacer
from finetune_trainer.data.readers.interface import Row
from finetune_trainer.data.readers.source import OpenSource
from finetune_trainer.data.readers.sources import skipped_warnings
from finetune_trainer.data.schedule import Schedule, held_out
from finetune_trainer.data.tokens import token_files
from finetune_trainer.data.tokens.encoding import Encoded, Encoder
from finetune_trainer.data.tokens.token_files import EVAL_FILE, TRAIN_FILE, Counts, counted, read_batches, row_digests
from finetune_trainer.methods import method_of
from finetune_trainer.prepare.rows.lengths import LengthRule
from finetune_trainer.prepare.rows.questions import Candidates, write_questions
from finetune_trainer.prepare.rows.token_check import TokenCheck
from finetune_trainer.run.records import Part
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.scoring.numbers import number_warnings

logger = logging.getLogger(__name__)

_FEW_ROWS, _FEW_OF_A_SOURCE = 5, 0.1  # that may be dropped for a fault, unless dataset.maxDroppedFraction is set


@dataclass(frozen=True)
class _Tokenized:
    opened: OpenSource
    path: Path
    format: str
    rows: int
    candidates: Candidates | None
    findings: DropReport
    lengths: NDArray[np.int32]
    is_continued: bool  # whether a long row of it goes on in another sequence


@dataclass
class PreparedRows:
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
    def __init__(
        self, spec: JobSpec, encoder: Encoder, folder: Path, channel: AgentChannel, check: TokenCheck | None = None
    ) -> None:
        self._spec, self.encoder, self._folder, self._channel = spec, encoder, folder, channel
        self._check = check or TokenCheck()
        self._method = method_of(spec)
        self._numbers = itertools.count()
        self._rule = LengthRule(spec, encoder.max_length, is_the_devices=encoder.max_length == channel.job().row_limit)
        self._findings = DropReport(encoder.max_length, self._rule.cure)
        self._unused: dict[str, str] = {}  # the columns, by the field of their source
        self._unheeded_flags: dict[str, None] = {}  # of turns, each as a phrase

    def run(self, training: list[OpenSource], evaluation: list[OpenSource], *, pack: bool = True) -> PreparedRows:
        holds_out = self._spec.dataset.eval is not None and not evaluation
        sources = [self._tokenize(each, is_trained=True, is_asked=holds_out) for each in training]
        eval_sources = [self._tokenize(each, is_trained=False, is_asked=True) for each in evaluation]
        self._refuse_many_dropped(sources + eval_sources)
        if not self.encoder.renderer.is_for_a_stored_run:
            self.encoder.renderer.template_args.refuse_those_without_effect()
        formats = ", ".join(dict.fromkeys(source.format for source in sources))
        prepared = PreparedRows(formats, sum(source.findings.dropped.total() for source in sources))
        held = self._hold_out(sources)

        asked = eval_sources or sources
        chosen = [np.ones(each.rows, bool) for each in asked] if evaluation else held
        if self.encoder.images:
            self.encoder.images.writer.close()
        expected: list[str] = []
        if self._spec.dataset.eval:
            self._write(EVAL_FILE, self._eval_sequences(asked, chosen, prepared))
            candidates = [each.candidates for each in asked if each.candidates]
            expected = write_questions(
                self._folder, candidates, chosen, self._spec.training.seed, self.encoder.images, self.encoder.renderer
            )
        self._write(TRAIN_FILE, self._sequences(sources, held, prepared, pack))
        self._note_lengths(sources + eval_sources, prepared)
        prepared.warnings = [
            *self._unused_warnings(),
            *self._findings.warnings(),
            *number_warnings(self._spec.evaluation, expected),
            *skipped_warnings(training + evaluation),
            *(self._overlap_warnings(sources, held, asked, chosen) if self._spec.dataset.eval else ()),
        ]
        for path in self._folder.glob("*.source"):
            path.unlink()
        return prepared

    def _write(self, name: str, batches: Iterator[Any]) -> None:
        if has_images := bool(self.encoder.images and len(self.encoder.images.writer)):
            self._check.refuse_stray_image_tokens()
        token_files.write_batches(self._folder / name, batches if has_images else token_files.without_images(batches))

    def _unused_warnings(self) -> Iterator[JobWarning]:
        sentences = []
        if flags := "; ".join(self._unheeded_flags):
            sentences.append(
                f"Some turns have a flag that changes nothing: {flags}. To keep an answer from being learned, give it "
                "train: false."
            )
        if listed := "; ".join(f"{columns} of {name}.uri" for name, columns in self._unused.items()):
            sentences.append(
                f"The model never sees {listed}. Name a column in dataset.columns, or put it into the prompt or the "
                "answer with dataset.derive. If it is not needed, nothing is wrong."
            )
            if self.encoder.images and self.encoder.images.why_not and re.search('(?i)"images?"', listed):
                sentences.append(f"No image can be used, since {self.encoder.images.why_not}.")
        if sentences:
            yield warning(WarningReason.UNUSED_COLUMNS, " ".join(sentences))
        if unknown := self.encoder.renderer.unused_template_args:
            yield warning(
                WarningReason.UNUSED_TEMPLATE_ARGS,
                f"No chat template reads {', '.join(unknown)}, which dataset.templateArgs or a row's "
                "chat_template_kwargs sets. The rows are as it asks all the same, so it can be removed.",
            )

    def _overlap_warnings(
        self,
        sources: list[_Tokenized],
        held: list[NDArray[np.bool_]],
        asked: list[_Tokenized],
        chosen: list[NDArray[np.bool_]],
    ) -> Iterator[JobWarning]:
        batches = itertools.chain(*map(read_batches, (source.path for source in asked), chosen))
        evaluated = row_digests(batches, self.encoder.max_length)
        trained = itertools.chain(*(read_batches(each.path, ~out) for each, out in zip(sources, held, strict=True)))
        if count := int(np.isin(evaluated, row_digests(trained, self.encoder.max_length)).sum()):
            yield warning(
                WarningReason.EVAL_ROWS_IN_TRAINING,
                f"{count:,} of the {counted_rows(len(evaluated))} of dataset.eval are also trained on, so the eval "
                "loss will look better than the model is. Remove the repeated rows, or evaluate on others.",
            )

    def _refuse_many_dropped(self, sources: list[_Tokenized]) -> None:
        has_images = bool(self.encoder.images and len(self.encoder.images.writer))
        self._rule.refuse_too_many(self._findings, sum(each.rows for each in sources), has_images=has_images)
        for each in sources:
            self._refuse_many_faults(each.opened, each.findings, each.rows)

    def _note_lengths(self, sources: list[_Tokenized], prepared: PreparedRows) -> None:
        rule, dataset = self._rule, self._spec.dataset
        longest = max(int(each.lengths.max()) for each in sources)
        is_all_wrapped = dataset.packing == "wrapped" and not dataset.eval
        prepared.has_long_rows = not is_all_wrapped and (
            self._findings.over_length > 0 or longest > rule.sequence_tokens
        )
        if rule.cuts:
            return
        # No limit shortens a packed sequence or a piece of a text.
        pieces = [min(int(each.lengths.max()), rule.sequence_tokens) for each in sources if each.is_continued]
        floor = rule.sequence_tokens if dataset.packing != "none" else max(pieces, default=0)
        lengths = np.concatenate([each.lengths * (not each.is_continued) for each in sources])
        lowest = max(floor, rule.lowest_limit(lengths, self._findings.dropped[Drop.TOO_LONG]))
        prepared.lowest_limit = lowest if lowest < prepared.longest_sequence else None

    def _in_sequences(self, source: _Tokenized, batches: Iterator[Any]) -> Iterator[Any]:
        if not source.is_continued:
            return batches
        return token_files.continued(batches, self._rule.sequence_tokens, self.encoder.opening_ids)

    def _eval_sequences(
        self, sources: list[_Tokenized], chosen: list[NDArray[np.bool_]], prepared: PreparedRows
    ) -> Iterator[Any]:
        sequences = Counts()
        for source, is_chosen in zip(sources, chosen, strict=True):
            batches = read_batches(source.path, is_chosen)
            if self._rule.cuts and self._spec.dataset.packing == "wrapped":
                batches = token_files.cut(batches, self.encoder.max_length)
            yield from counted(self._in_sequences(source, counted(batches, prepared.eval)), sequences)
        prepared.longest_sequence = prepared.longest_eval_sequence = sequences.longest_row

    def _sequences(
        self, sources: list[_Tokenized], held: list[NDArray[np.bool_]], prepared: PreparedRows, pack: bool
    ) -> Iterator[Any]:
        packing = self._spec.dataset.packing if pack else "none"
        pairs = list(zip(sources, held, strict=True))
        whole_rows = (int(each.lengths[~out].max(initial=0)) for each, out in pairs if not each.is_continued)
        length = max([self._rule.sequence_tokens, *(whole_rows if packing == "whole" else ())])
        for source, is_held in pairs:
            batches, sequences = counted(read_batches(source.path, ~is_held), prepared.train), Counts()
            if packing != "wrapped":
                batches = self._in_sequences(source, batches)
            if packing != "none":
                batches = token_files.packed(batches, length, whole_rows=packing == "whole")
            for batch in counted(batches, sequences):
                self._channel.beat()
                yield batch
            prepared.parts.append(Part(sequences=sequences.rows, weight=source.opened.source.weight))
            prepared.longest_sequence = max(prepared.longest_sequence, sequences.longest_row)

    def _hold_out(self, sources: list[_Tokenized]) -> list[NDArray[np.bool_]]:
        wanted, total, count = self._spec.dataset.eval, sum(source.rows for source in sources), 0
        if wanted and (wanted.rows or wanted.fraction):
            count = wanted.rows or max(1, round((wanted.fraction or 0) * total))
            if count >= total:
                raise JobError(
                    Reason.INVALID_DATASET,
                    f"dataset.eval would hold out {count} of the {total} rows, and leave none to train on. Lower "
                    f"dataset.eval.{'rows' if wanted.rows else 'fraction'}.",
                )
        borders = np.cumsum([source.rows for source in sources])[:-1]
        return np.split(held_out(total, count, self._spec.training.seed), borders)

    def _tokenize(self, source: OpenSource, *, is_trained: bool, is_asked: bool) -> _Tokenized:
        placer = ImagePlacer(self.encoder.images.why_not, source.locate) if self.encoder.images else None
        reader = self._method.reader(source.field, source.source, source.derives_from, placer)
        reader.is_for_a_stored_run = self.encoder.renderer.is_for_a_stored_run
        rule, path = self._rule, self._folder / f"{next(self._numbers)}.source"
        findings, is_wrapped = DropReport(self.encoder.max_length, rule.cure), self._spec.dataset.packing == "wrapped"

        def rows() -> Iterator[Row]:
            for row in source.rows(reader.columns):
                self._channel.beat()
                yield row

        candidates = Candidates(self._folder) if is_asked else None
        examples = candidates.reading(reader, rows()) if candidates else reader.read(rows())
        examples = itertools.chain(list(itertools.islice(examples, 1)), examples)  # the first row tells the format
        is_continued = not rule.cuts and (is_wrapped or reader.format == "text")
        encoded: Iterator[list[Encoded]] = map(
            rule.applied_to, self.encoder.encode(examples, whole=is_continued or (is_wrapped and is_trained))
        )
        encoded = map(candidates.keep, encoded) if candidates else encoded
        token_files.write_rows(
            path, map(self._check, encoded), self._method.columns | token_files.IMAGE_COLUMNS, findings
        )
        self._findings.add(findings)
        self._unheeded_flags |= reader.unused.flags
        if names := reader.unused.names:
            self._unused[source.field] = ", ".join(f'"{name[:40]}"' for name in names[:8])
        counts, max_length, dropped = token_files.count_rows(path), self.encoder.max_length, findings.dropped.total()
        for where in findings.too_long:
            logger.info(f"{where} has more than {max_length:,} tokens.")
        if counts.rows == 0 and dropped:
            message = f"{source.subject}: all {dropped} rows were dropped: {findings.describe_dropped()}"
            raise JobError(Reason.INVALID_DATASET, message)
        if counts.rows == 0:
            raise JobError(Reason.INVALID_DATASET, f"{source.subject} has no rows in split {source.source.split}.")
        cut = f"{counts.truncated:,} cut to {max_length} tokens, " * rule.cuts
        logger.info(
            f"{source.subject}: {counts.rows:,} {reader.format} rows with {counts.tokens:,} tokens; {cut}"
            f"{dropped:,} dropped."
        )
        lengths = np.concatenate([token_files.sequence_lengths(batch) for batch in read_batches(path)])
        return _Tokenized(source, path, reader.format, counts.rows, candidates, findings, lengths, is_continued)

    def _refuse_many_faults(self, source: OpenSource, findings: DropReport, kept: int) -> None:
        """What is left of such a source is no fair sample of it, and most often a column is the wrong one."""
        fraction, total = self._spec.dataset.max_dropped_fraction, kept + findings.faulty
        if findings.faulty > (
            max(_FEW_ROWS, _FEW_OF_A_SOURCE * total) if fraction is None else round(fraction * total, 6)
        ):
            enough = math.ceil(100 * findings.faulty / total) / 100
            raise JobError(
                Reason.INVALID_DATASET,
                f"{source.subject}: {findings.faulty:,} of {total:,} rows cannot be learned: "
                f"{findings.describe_dropped()} Mend them, check {source.field}.columns, or set "
                f"dataset.maxDroppedFraction to {enough:g} to go on with the rest.",
            )
