"""Keeps the held-out rows as questions, so that a run can be evaluated at any time, whatever becomes of its sources."""

import json
import pickle
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_jsonable_python

from finetune_api.base import Json
from finetune_api.spec.evaluation import MAX_EVALUATED_ROWS
from finetune_trainer.data.cells import json_text
from finetune_trainer.data.formats.example_reader import ExampleReader
from finetune_trainer.data.formats.examples import Chat, Preference, Prompt, PromptCompletion, Text, as_chat
from finetune_trainer.data.formats.image_markers import as_parts, has_image_markers, keys_in
from finetune_trainer.data.formats.split_answers import PREFILL, PREFIX
from finetune_trainer.data.images.collector import ImageCollector
from finetune_trainer.data.readers.interface import UNREAD_FILES, Row
from finetune_trainer.data.tokens.encoding import IGNORED, Encoded, Encoder
from finetune_trainer.run.questions import QUESTIONS_FILE, Question
from finetune_trainer.runtime.redaction import with_secrets_referenced

_CHARACTERS_IN_A_TOKEN = 3


class PendingQuestions:
    """Holds one source's rows in a temporary file, since which are held out is known only once all are counted."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._being_encoded: deque[tuple[Any, Json]] = deque()

    def reading(self, reader: ExampleReader, rows: Iterable[Row]) -> Iterator[tuple[str, Any]]:
        last: Json = {}
        for where, example in reader.read((where, last := row) for where, row in rows):
            others = {
                name: None if value == UNREAD_FILES else value
                for name, value in last.items()
                if name not in reader.columns.taken
            }
            self._being_encoded.append((example.chosen if isinstance(example, Preference) else example, others))
            yield where, example

    def keep(self, batch: list[Encoded]) -> list[Encoded]:
        for row in batch:
            example, columns = self._being_encoded.popleft()
            if not row.dropped:
                if isinstance(example, Chat) and example.images:
                    example = None if row.truncated else replace(example, images=None)
                labels = row.labels[: getattr(row, "chosen_length", None)]
                pickle.dump((example, columns, np.packbits(labels != IGNORED).tobytes(), row.truncated), self._file)
        return batch

    def questions(self, chosen: NDArray[np.bool_], images: ImageCollector | None) -> Iterator[Question]:
        with self._file as file:
            file.seek(0)
            for is_chosen in chosen:
                example, columns, learned, is_cut = pickle.load(file)
                if is_chosen and (question := _question(example, columns, learned, is_cut, images)):
                    yield question


def write_questions(
    folder: Path, chosen: list[tuple[PendingQuestions, NDArray[np.bool_]]], seed: int, encoder: Encoder
) -> list[str]:
    """Writes the rows that each source's mask chooses as the run's questions, and returns their expected answers."""
    expected, is_stored = [], encoder.renderer.is_for_a_stored_run
    ranks = np.random.default_rng(seed).permutation(sum(int(mask.sum()) for _, mask in chosen))
    questions = (each for source, mask in chosen for each in source.questions(mask, encoder.images))
    with (folder / QUESTIONS_FILE).open("w", encoding="ascii") as file:
        for question, rank in zip(questions, ranks, strict=False):
            if rank < MAX_EVALUATED_ROWS:
                question.rank = int(rank)
                if question.expected and not is_stored:  # as the answers are, which it is compared with
                    question.expected = encoder.renderer.answer_text.cleaned(question.expected).strip()
                expected.append(question.expected or "")
                fields = question.model_dump(exclude_defaults=True) | {"version": 1 if is_stored else question.version}
                plain = to_jsonable_python(fields, bytes_mode="base64", inf_nan_mode="null", fallback=str)
                file.write(json.dumps(_whole_characters(with_secrets_referenced(plain))) + "\n")
    return expected


def _whole_characters(value: Any) -> Any:
    """A column that is not trained on may hold half of an emoji, which strict JSON readers refuse."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _question(
    example: Any, columns: Json, learned: bytes, is_cut: bool, images: ImageCollector | None
) -> Question | None:
    """None for a row that asks nothing."""
    if example is None or isinstance(example, Text):
        return None
    if isinstance(example, Prompt):
        example, answer, columns = example.question, example.answer, example.columns
        turns = as_chat(example).messages
    else:
        turns = as_chat(example).messages
        if not (last := max((index for index, each in enumerate(turns) if _is_an_answer(each)), default=0)):
            return None
        turns, answer = turns[:last], turns[last]
        if start := answer.get(PREFILL):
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
    )
    if answer:
        thought, _, text = answer["content"].rpartition("</think>")
        thought = answer.get("reasoning_content") or thought.strip().removeprefix("<think>")
        question.expected, question.reasons = text.strip(), bool(thought.strip())
        question.expected_calls = [each["function"] for each in answer.get("tool_calls", [])]
        by_its_text = len(json_text(answer)) // _CHARACTERS_IN_A_TOKEN
        question.expected_tokens = by_its_text if is_cut else min(_last_learned_span(learned), 4 * by_its_text)
    return question


def _is_an_answer(turn: Json) -> bool:
    has_something = turn["content"].strip() or "tool_calls" in turn
    return turn["role"] == "assistant" and bool(turn.get("weight", 1) and has_something)


def _last_learned_span(learned: bytes) -> int:
    """The length of the last run of learned tokens."""
    flags = np.unpackbits(np.frombuffer(learned, np.uint8)).tobytes().rstrip(b"\0")
    return len(flags) - len(flags.rstrip(b"\1"))


def _with_numbered_images(turn: Json, images: ImageCollector | None) -> Json:
    if not (images and has_image_markers(turn["content"])):
        return turn
    numbers = (images.stored[key].number for key in keys_in([turn]))
    parts = (
        each | {"number": next(numbers)} if each["type"] == "image" else each for each in as_parts(turn["content"])
    )
    return turn | {"content": list(parts)}
