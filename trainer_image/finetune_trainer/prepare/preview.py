"""The rows as prepare would hand them to training, for `finetune data`. It needs no weights or run folder."""

import itertools
from pathlib import Path
from typing import Any

from finetune_api.base import Json
from finetune_api.protocol.replies import Example, Preview, Stretch, TwoAnswers
from finetune_api.reasons import gist
from finetune_trainer.data.images.image_file import IMAGE_COLUMN, ImageReader
from finetune_trainer.data.readers.sources import open_sources
from finetune_trainer.data.tokens.ratings import GOOD_COLUMN, count_good_and_bad
from finetune_trainer.data.tokens.token_files import TRAIN_FILE, read_batches
from finetune_trainer.methods import method_of
from finetune_trainer.prepare.advice import training_warnings
from finetune_trainer.prepare.base_files import BaseFiles
from finetune_trainer.prepare.held_out_sets import check_suites
from finetune_trainer.prepare.row_inspection import RowInspection
from finetune_trainer.prepare.small_data import with_chosen_training
from finetune_trainer.prepare.teaching import teacher_of
from finetune_trainer.run.questions import QUESTIONS_FILE, parse_questions
from finetune_trainer.run.records import ModelRecord
from finetune_trainer.run.task import MOST_SAMPLED_ROWS, SAMPLE_FOLDER, Task
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.scoring.classes import main_metrics
from finetune_trainer.scoring.suspects import conflicts

_MOST_SHOWN = 5


def preview(channel: AgentChannel, model: ModelRecord, count: int) -> Preview:
    job = channel.job()
    spec, scratch = job.spec, Path(job.scratch_dir)
    inspection = RowInspection(job, BaseFiles(job, model), scratch, channel)
    inherited, teacher = inspection.inherited_prompts(), teacher_of(job, channel, asks=False)
    prepared = inspection.row_preparation().run(*open_sources(job), inherited, is_preview=True, teacher=teacher)
    check_suites(job, model, channel)

    # The rows are shown unpacked, so a packed run's steps are not known here.
    is_packed = spec.dataset.packing != "none"
    spec, _ = with_chosen_training(spec, prepared, hidden_size=0)  # which only the rate depends on
    steps = spec.training.max_steps if is_packed else prepared.schedule(spec).total_steps(spec.training)
    rows = (row for batch in read_batches(scratch / TRAIN_FILE) for row in batch.to_pylist())
    classes, disputed = prepared.task.classes, _two_answers(scratch, prepared.task)
    return Preview(
        format=prepared.format,
        rows=prepared.train.rows,
        dropped=prepared.dropped,
        truncated=prepared.train.truncated,
        longest_row=prepared.longest_sequence if prepared.lowest_limit else None,
        images=prepared.train.images,
        image_tokens=prepared.train.image_tokens,
        held_out_rows=prepared.eval.rows,
        good_rows=int(count_good_and_bad(scratch / TRAIN_FILE)[0]) if GOOD_COLUMN in method_of(spec).columns else None,
        teacher_requests=teacher.open_requests if teacher else None,
        repeated_rows=prepared.repeated_rows,
        near_copies=prepared.near_copies,
        classes={name: classes[name] for name in main_metrics(classes)},
        prompts_with_two_answers=len(disputed),
        two_answers=disputed[:_MOST_SHOWN],
        examples=[_example(inspection.tokenizer, row, scratch) for row in itertools.islice(rows, count)],
        warnings=prepared.warnings + training_warnings(spec, steps),
    )


def _two_answers(folder: Path, task: Task) -> list[TwoAnswers]:
    files = (each for each in (folder / SAMPLE_FOLDER / QUESTIONS_FILE, folder / QUESTIONS_FILE) if each.exists())
    questions = [each for file in files for each in parse_questions(file.read_bytes(), MOST_SAMPLED_ROWS)]
    return [
        TwoAnswers(
            prompt=gist(next(iter(conflict.by_answer.values()))[0].last_turn, 200),
            answers={
                answer: [f"{each.file} line {each.line}" for each in rows[:_MOST_SHOWN]]
                for answer, rows in itertools.islice(conflict.by_answer.items(), _MOST_SHOWN)
            },
        )
        for conflict in conflicts(questions, task.classes)
    ]


def _example(tokenizer: Any, row: Json, folder: Path) -> Example:
    def decode(ids: list[int]) -> str:
        return str(tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    ids = row["input_ids"]
    learned = [index > 0 and label >= 0 for index, label in enumerate(row["labels"])]  # nothing predicts the first
    stretches, start = [], 0
    for trained, group in itertools.groupby(learned):
        end = start + len(list(group))
        # With a token before it, or some tokenizers would drop the stretch's first space.
        before, through = decode(ids[max(0, start - 1) : start]), decode(ids[max(0, start - 1) : end])
        text = through.removeprefix(before) if through.startswith(before) else decode(ids[start:end])
        stretches.append(Stretch(text=text, trained=trained))
        start = end
    return Example(
        text=decode(ids),
        trained="".join(each.text for each in stretches if each.trained),
        stretches=stretches,
        is_good=row.get(GOOD_COLUMN),
        images=[ImageReader(folder)[number].size for number in row.get(IMAGE_COLUMN, ())],
    )
