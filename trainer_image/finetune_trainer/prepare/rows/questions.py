"""Keeps the held-out rows as questions, so that a run can be evaluated at any time, whatever becomes of its sources."""

import json
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_jsonable_python

from finetune_api.base import Json
from finetune_api.spec.evaluation import MAX_EVALUATED_ROWS
from finetune_api.spec.uris import unsigned
from finetune_trainer.data.cells import json_text
from finetune_trainer.data.formats.examples import (
    Chat,
    Prompt,
    PromptCompletion,
    Text,
    before_the_answer,
    calls_of,
    without_reasoning,
)
from finetune_trainer.data.formats.image_markers import as_parts, has_image_markers, keys_in
from finetune_trainer.data.formats.split_answers import PREFILL, PREFIX
from finetune_trainer.data.images.collector import ImageCollector
from finetune_trainer.data.tokens.encoding import IGNORED, Encoded, Encoder
from finetune_trainer.run.questions import Question
from finetune_trainer.runtime.redaction import with_secrets_referenced

_CHARACTERS_IN_A_TOKEN = 3
_PLACE = re.compile(r"(?:[^ ]*uri: )?(.*?)(?: (?:line|row) ([0-9]+)(?: \(row [0-9]+\))?|\[([0-9]+)\])?", re.DOTALL)


class PendingQuestions:
    """Holds one source's rows in a temporary file, since which are held out is known only once all are counted."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._batch: list[tuple[Any, ...]] = []
        self._sizes: list[tuple[int, int]] = []  # of each batch in the file: its rows, and where it begins

    def add(self, example: Any, columns: Json, row: Encoded) -> None:
        if isinstance(example, Chat) and example.images:
            example = None if row.truncated else replace(example, images=None)
        labels = row.labels[: getattr(row, "chosen_length", None)]
        self._batch.append((example, columns, (labels != IGNORED).tobytes(), row.truncated, row.where))

    def flush(self) -> None:
        self._sizes.append((len(self._batch), self._file.tell()))
        pickle.dump(self._batch, self._file)
        self._batch = []

    def questions(self, chosen: NDArray[np.bool_], images: ImageCollector | None) -> Iterator[Question | None]:
        """One for each chosen row, which is None if the row asks nothing."""
        start = 0
        for rows, offset in self._sizes:
            if len(wanted := np.flatnonzero(chosen[start : (start := start + rows)])):
                self._file.seek(offset)
                batch = pickle.load(self._file)
                yield from (question_of(images, *batch[index]) for index in wanted)

    def close(self) -> None:
        self._file.close()


def write_questions(
    path: Path, questions: Iterable[Question | None], copies: NDArray[np.int32], seed: int, encoder: Encoder
) -> Iterator[Question]:
    """Writes the questions of a set's rows, and yields each that it writes. `copies` has each row's group."""
    is_stored = encoder.renderer.is_for_a_stored_run
    ranks = iter(np.random.default_rng(seed).permutation(len(copies)))
    with path.open("w", encoding="ascii") as file:
        for row, question in enumerate(questions):
            if question and (rank := next(ranks)) < MAX_EVALUATED_ROWS:
                question.rank, question.row, question.copies = int(rank), row, int(copies[row])
                if question.expected and not is_stored:  # as the answers are, which it is compared with
                    question.expected = encoder.renderer.answer_text.cleaned(question.expected).strip()
                fields = question.model_dump(exclude_defaults=True) | {"version": 1 if is_stored else question.version}
                plain = to_jsonable_python(fields, bytes_mode="base64", inf_nan_mode="null", fallback=str)
                file.write(json.dumps(_whole_characters(with_secrets_referenced(plain))) + "\n")
                yield question


def _whole_characters(value: Any) -> Any:
    """A column that is not trained on may hold half of an emoji, which strict JSON readers refuse."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def question_of(
    images: ImageCollector | None, example: Any, columns: Json, learned: bytes, is_cut: bool, where: str
) -> Question | None:
    """None for a row that asks nothing, or has a bad answer.

    `learned` has a flag for each token, unless the row `is_cut`.
    """
    if example is None or isinstance(example, Text) or getattr(example, "is_undesirable", False):
        return None
    turns, answer = before_the_answer(example)
    if isinstance(example, Prompt):
        example, columns = example.question, example.columns
    elif answer is None:
        return None
    elif start := answer.get(PREFILL):
        turns = [*turns, {"role": "assistant", "content": start, PREFIX: True}]
    question = Question(
        prompt=example.prompt
        if isinstance(example, PromptCompletion)
        else [_with_numbered_images(each, images) for each in turns],
        plain_prompt=getattr(example, "plain_prompt", None),
        system=example.system,
        tools=getattr(example, "tools", None),
        template_args=example.template_args,
        columns=columns,
        is_by_teacher=example.is_by_teacher,
    )
    question.file, question.line = _file_and_line(where)
    if answer:
        question.expected, thought = without_reasoning(answer)
        question.reasons, question.expected_calls = bool(thought), calls_of(answer)
        question.has_outer_space = answer["content"] != answer["content"].strip()
        by_its_text = len(json_text(answer)) // _CHARACTERS_IN_A_TOKEN
        question.expected_tokens = by_its_text if is_cut else min(_last_learned_span(learned), 4 * by_its_text)
    return question


def _file_and_line(where: str) -> tuple[str, int | None]:
    """From the words that point a user to a row. A row of a data set on the Hub has its index for a line."""
    found = _PLACE.fullmatch(where)
    assert found
    number = found[2] or found[3]
    return unsigned(found[1]), None if number is None else int(number)


def _last_learned_span(learned: bytes) -> int:
    """The length of the last run of learned tokens."""
    flags = learned.rstrip(b"\0")
    return len(flags) - len(flags.rstrip(b"\1"))


def _with_numbered_images(turn: Json, images: ImageCollector | None) -> Json:
    if not (images and has_image_markers(turn["content"])):
        return turn
    numbers = (images.stored[key].number for key in keys_in([turn]))
    parts = (
        each | {"number": next(numbers)} if each["type"] == "image" else each for each in as_parts(turn["content"])
    )
    return turn | {"content": list(parts)}
