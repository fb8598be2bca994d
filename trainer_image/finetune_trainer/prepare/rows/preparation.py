"""Tokenizes a job's sources, splits their rows, and writes the token files that training and evaluation read."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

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
from finetune_trainer.methods import method_of
from finetune_trainer.overlap.fingerprints import batches_in
from finetune_trainer.overlap.trained import TrainedPrompts
from finetune_trainer.prepare.rows.labels import label_warnings
from finetune_trainer.prepare.rows.lengths import LengthRule
from finetune_trainer.prepare.rows.notes import RowNotes
from finetune_trainer.prepare.rows.questions import write_questions
from finetune_trainer.prepare.rows.split import Mask, Split, split_rows
from finetune_trainer.prepare.rows.tokenizing import (
    TokenCheck,
    TokenizedSource,
    open_reader,
    refuse_many_faults,
    tokenize_source,
    unused_input_warnings,
)
from finetune_trainer.run.questions import GROUPS_FILE, PROMPTS_FILE, QUESTIONS_FILE, Question, RowGroups
from finetune_trainer.run.records import Part
from finetune_trainer.run.task import MOST_SAMPLED_ROWS, SAMPLE_FOLDER, TRAINED_PROMPTS_FILE, Task
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.scoring.classes import ClassFinder
from finetune_trainer.scoring.numbers import number_warnings

if TYPE_CHECKING:  # its HTTP client is slow to load
    from finetune_trainer.prepare.rows.teacher import Teacher

Selection = list[tuple[TokenizedSource, Mask]]  # each source, with a mask of its own rows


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
    is_split_by_prompts: bool = False  # whether the split differs from that of dataset.eval.overlap: keep
    repeated_rows: int = 0  # whose prompt an earlier row has too, if copies were looked for
    near_copies: int = 0  # the further rows whose prompt is nearly that of an earlier row
    teacher_rows: int | None = None  # of those that are trained on
    task: Task = field(default_factory=Task)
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

    def run(
        self,
        training: list[RowSource],
        evaluation: list[RowSource],
        inherited: TrainedPrompts | None = None,
        *,
        is_preview: bool = False,
        teacher: "Teacher | None" = None,
    ) -> PreparedRows:
        """`inherited` is what the model has trained on already. With no `training`, it writes a set of held-out rows.

        For a preview, the rows are not packed, and their copies and classes are found even if none is held out.
        """
        spec, encoder, inherited = self._spec, self.encoder, inherited or TrainedPrompts()
        classes = ClassFinder() if spec.dataset.eval or is_preview else None
        if teacher:
            teacher.answer_rows(self._examples(training), self._examples(evaluation))
        train_sources = [self._tokenize(each, classes, teacher, is_trained=True) for each in training]
        eval_sources = [self._tokenize(each, classes, teacher, is_trained=False) for each in evaluation]
        sources, drops = train_sources + eval_sources, DropReport(encoder.max_length, self._rule.cure)
        for source in sources:
            drops.add(source.drops)
        self._rule.refuse_too_many(drops, sum(len(each.lengths) for each in sources), has_images=self._has_images)
        for source in sources:
            refuse_many_faults(source, spec.dataset.max_dropped_fraction)
        if training and not encoder.renderer.is_for_a_stored_run:
            encoder.renderer.template_args.refuse_those_without_effect()
        if encoder.images:
            encoder.images.writer.close()

        split = split_rows(spec, train_sources, eval_sources, classes, inherited)
        formats = ", ".join(dict.fromkeys(source.reader.format for source in train_sources))
        read = sum(len(each.lengths) + each.drops.dropped.total() for each in train_sources)
        prepared = PreparedRows(formats, read - int(split.trained.sum()) - int(split.held_out.sum()) * (not evaluation))
        prepared.teacher_rows = int((split.trained & split.by_teacher).sum()) if teacher else None
        expected: list[str] = []
        if split.held_out.any():
            questions = self._write_set(self._folder, split, split.held_out, prepared)
            expected = [each.expected or "" for each in questions]
        if training:
            packing = "none" if is_preview else spec.dataset.packing
            trained = split.by_source(split.trained)[: len(training)]
            self._write(self._folder / TRAIN_FILE, self._train_sequences(trained, prepared, packing))
            self._note_split(split, prepared)
            if not encoder.renderer.is_for_a_stored_run:
                prepared.task = self._write_task(split, classes, inherited)
        self._note_lengths(sources, drops, prepared)
        prepared.warnings = [
            *unused_input_warnings(sources, encoder),
            *drops.warnings(),
            *number_warnings(spec.evaluation, expected),
            *label_warnings(prepared.task.classes),
            *skipped_warnings(training + evaluation),
            *split.warnings,
            *(method_of(spec).check_rows(self._folder) if training else ()),
        ]
        for source in sources:
            source.discard()
        return prepared

    @property
    def _has_images(self) -> bool:
        return bool(self.encoder.images and len(self.encoder.images.writer))

    def _examples(self, sources: list[RowSource]) -> Iterator[tuple[str, Any]]:
        for source in sources:
            reader, rows = open_reader(source, self.encoder, self._spec, self._channel.beat, has_a_teacher=True)
            yield from reader.read(rows)

    def _tokenize(
        self, source: RowSource, classes: ClassFinder | None, teacher: "Teacher | None", *, is_trained: bool
    ) -> TokenizedSource:
        path, settings = self._folder / f"{next(self._numbers)}.source", self._spec.dataset.eval
        group_by = settings.group_by if settings else None
        notes = RowNotes(path.with_suffix(".prompts"), self.encoder.images, classes, group_by)
        encoder, beat = self.encoder, self._channel.beat
        return tokenize_source(
            source, path, encoder, self._rule, self._check, beat, notes, teacher, is_trained=is_trained
        )

    def _write(self, path: Path, batches: Iterator[Any]) -> None:
        if self._has_images:
            self._check.refuse_stray_image_tokens()
        else:
            batches = token_files.without_images(batches)
        token_files.write_batches(path, batches)

    def _write_set(self, folder: Path, split: Split, mask: Mask, prepared: PreparedRows) -> Iterator[Question]:
        """Writes some rows so that models can be scored on them. It yields their questions, and must be read whole."""
        assert split.copies and split.groups is not None
        rows, of_sequences = split.by_source(mask), list[int]()
        self._write(folder / EVAL_FILE, self._eval_sequences(rows, prepared, of_sequences))
        if not self.encoder.renderer.is_for_a_stored_run:
            token_files.write_batches(folder / PROMPTS_FILE, _fingerprints(rows))
            groups = RowGroups(groups=split.groups[mask].tolist(), rows=of_sequences)
            (folder / GROUPS_FILE).write_text(groups.model_dump_json())
        pending = [(each.notes.questions, own) for each, own in rows if each.notes.questions]
        questions = (each for source, own in pending for each in source.questions(own, self.encoder.images))
        if folder != self._folder:  # no scorer gets a training row's other columns, so the run need not keep them
            questions = (each and each.model_copy(update={"columns": {}}) for each in questions)
        copies, seed = split.copies.copies[mask], self._spec.training.seed
        return write_questions(folder / QUESTIONS_FILE, questions, copies, seed, self.encoder)

    def _write_task(self, split: Split, classes: ClassFinder | None, inherited: TrainedPrompts) -> Task:
        trained = itertools.chain(_fingerprints(split.by_source(split.trained)), batches_in(inherited.files))
        token_files.write_batches(self._folder / TRAINED_PROMPTS_FILE, trained)
        task = Task(unknown_runs=list(dict.fromkeys(inherited.unknown)))
        if classes:
            task.classes = classes.counts(split.labels, split.trained, split.held_out)
        if classes and any(each.reader.format != "text" for each in split.sources):
            (self._folder / SAMPLE_FOLDER).mkdir(exist_ok=True)
            sample = self._write_set(self._folder / SAMPLE_FOLDER, split, self._sample_of(split), PreparedRows("", 0))
            are_examples = [bool(each.expected or each.expected_calls) for each in sample]
            task.sampled_rows, task.has_examples = len(are_examples), any(are_examples) and not self._has_images
        task.save_in(self._folder)
        return task

    def _sample_of(self, split: Split) -> Mask:
        """Some of the training rows. Copies are taken together, so that their answers can be compared."""
        assert split.copies
        rows, sample = np.flatnonzero(split.trained), np.zeros(len(split.trained), bool)
        order = np.random.RandomState(self._spec.training.seed).permutation(len(sample))[split.copies.copies[rows]]
        sample[rows[np.argsort(order, kind="stable")[:MOST_SAMPLED_ROWS]]] = True
        return sample

    def _note_split(self, split: Split, prepared: PreparedRows) -> None:
        if settings := self._spec.dataset.eval:
            prepared.is_split_by_prompts = settings.is_part_of_training_sources or bool(split.warnings)
        if split.copies:
            rows = np.arange(len(split.trained))
            prepared.repeated_rows = int((split.copies.same != rows).sum())
            prepared.near_copies = int((split.copies.copies != rows).sum()) - prepared.repeated_rows

    def _eval_sequences(self, rows: Selection, prepared: PreparedRows, of_sequences: list[int]) -> Iterator[Any]:
        """Also notes in `of_sequences` the row that each sequence is of."""
        sequences = Counts()
        for source, mask in rows:
            batches = read_batches(source.path, mask) if mask.any() else iter(())
            if self._rule.cuts and self._spec.dataset.packing == "wrapped":
                batches = token_files.cut(batches, self.encoder.max_length)
            numbered = (
                each.append_column("row", pa.array(range(prepared.eval.rows - len(each), prepared.eval.rows)))
                for each in counted(batches, prepared.eval)
            )
            for batch in counted(self._in_sequences(source, numbered), sequences):
                of_sequences += batch["row"].to_pylist()
                yield batch.drop_columns("row")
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


def _fingerprints(rows: Selection) -> Iterator[Any]:
    return (batch for source, mask in rows for batch in read_batches(source.notes.fingerprints, mask))
