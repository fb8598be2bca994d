"""Answers each row of a file, a window of rows at a time, and sends the rows on with their answers."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from pydantic_core import to_jsonable_python

from finetune_api.base import Json
from finetune_api.protocol.replies import OutputLines
from finetune_trainer.commands.answering.models import LoadedModel, ServedModel
from finetune_trainer.commands.answering.session import Session
from finetune_trainer.data.errors import bad
from finetune_trainer.data.formats.example_reader import ExampleReader
from finetune_trainer.data.formats.examples import Prompt
from finetune_trainer.data.formats.image_placement import ImagePlacer
from finetune_trainer.data.formats.prompt_reader import PromptReader
from finetune_trainer.data.images.collector import ImageCollector
from finetune_trainer.prepare.rows.questions import question_of
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.questions import Question

_USUAL_NEW_TOKENS = 512
_WINDOW, _ROWS_IN_A_REPLY = 2048, 64


def predict(session: Session) -> None:
    takes_images = bool(session.run and session.run[1].facts.images and not session.request.served)
    images = ImageCollector(session.job, Path(), session.scratch, None) if takes_images else None
    # All rows are read first, so that a bad one shows before any is answered.
    session.total = sum(bool(question) for _, question in read_questions(session, PromptReader, images))
    if images:
        images.writer.close()
    model = ServedModel(session) if session.request.served else LoadedModel(session, session.scratch)
    answers, rows = session.kept_answers("tuned"), read_questions(session, PromptReader, images)

    def keep(new: dict[int, Answer]) -> None:
        session.keep("tuned", new)
        answers.update(new)

    while window := list(itertools.islice(rows, _WINDOW)):
        unanswered = [each for _, each in window if each and each.rank not in answers]
        model.answer(unanswered, session.request.max_new_tokens or _USUAL_NEW_TOKENS, keep)
        send_lines(session, (_with_answer(row, answers.pop(each.rank) if each else None) for row, each in window))
    session.finish()
    session.send(OutputLines(rows=[]))


def send_lines(session: Session, lines: Iterator[Json]) -> None:
    while some := list(itertools.islice(lines, _ROWS_IN_A_REPLY)):
        plain = to_jsonable_python(some, bytes_mode="base64", inf_nan_mode="null", fallback=str)
        session.send(OutputLines(rows=plain))


def read_questions(
    session: Session, kind: type[ExampleReader], images: ImageCollector | None
) -> Iterator[tuple[Json, Question | None]]:
    """Each row of the file as it is stored, with its question, unless its prompt is empty. It needs no tokenizer."""
    source, rank = session.open(), -1
    placer = ImagePlacer(None, source.locate) if images else None
    reader = kind(source.field, source.source, source.derives_from, placer)
    for rank, (where, example) in enumerate(reader.read(source.rows(reader.columns))):
        if images and isinstance(example, Prompt):
            list(images.with_images_stored([(where, example.question)]))
        if question := question_of(images, example, {}, b"", True, where):
            question.rank = question.row = rank
        yield source.last_stored_row, question if question and question.last_turn.strip() else None
    if rank < 0:
        raise bad(f"{source.subject} has no rows.")


def _with_answer(row: Json, answer: Answer | None) -> Json:
    """The answer takes a name that none of the row's own columns has."""
    names = itertools.chain(["prediction"], (f"prediction{number}" for number in itertools.count(2)))
    name = next(each for each in names if each not in row)
    more = {f"{name}ToolCalls": answer.calls, f"{name}Cut": answer.is_cut} if answer else {}
    return row | {name: answer.text if answer else None} | {key: value for key, value in more.items() if value}
