"""Finds the rows that are most likely to have a wrong answer: by their copies' answers, and by the model's losses."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from finetune_api.base import Json
from finetune_api.reasons import gist
from finetune_trainer.data.cells import json_text
from finetune_trainer.run.answers import Answers
from finetune_trainer.run.held_out import HeldOut
from finetune_trainer.run.questions import Question
from finetune_trainer.run.task import MOST_SAMPLED_ROWS, Classes
from finetune_trainer.scoring.classes import expected_labels, main_metrics, usual_spellings

_LONGEST_COMPARED = 200  # characters. Longer answers to one prompt may all be right
_TIMES_THE_USUAL_LOSS, _LEAST_LOSS = 2, 0.2  # for each token, and for the whole answer


@dataclass(frozen=True)
class Conflict:
    """Rows with one prompt, or near copies of it, and more than one answer. Each answer has its rows."""

    by_answer: dict[str, list[Question]]


def conflicts(questions: list[Question], classes: Classes) -> Iterator[Conflict]:
    """Near copies are compared by their labels alone, since the rest of an answer may follow from what differs."""
    metrics, groups = main_metrics(classes), defaultdict[object, dict[str, list[Question]]](dict)
    for each in questions:
        if metrics:
            labels = expected_labels(each)
            key, answer = json_text(each.copies), ", ".join(labels[metric] for metric in metrics if metric in labels)
        else:
            key, answer = json_text([each.copies, each.system, each.prompt]), _answer_of(each)
        if answer and len(answer) <= _LONGEST_COMPARED:
            groups[key].setdefault(answer, []).append(each)
    return (Conflict(each) for each in groups.values() if len(each) > 1)


def find_suspects(sides: dict[str, tuple[HeldOut, Answers]], classes: Classes) -> list[Json]:
    """The lines of suspects.jsonl. `sides` has the rows "trained" on and those "held out", with the tuned model's."""
    ranked = [each for side, (rows, tuned) in sides.items() for each in _of_one_side(side, rows, tuned, classes)]
    return [
        {"file": row.file, "line": row.line, "prompt": row.prompt, "answer": _answer_of(row), "why": why}
        for _, row, why in sorted(ranked, key=lambda each: each[0])[:MOST_SAMPLED_ROWS]
    ]


def _of_one_side(
    side: str, rows: HeldOut, tuned: Answers, classes: Classes
) -> Iterator[tuple[tuple[int, float], Question, str]]:
    """Each suspect with its rank. A model has lower losses on rows that it has learned, so the sides rank apart."""
    losses, in_conflict = _losses(rows, tuned), set()
    for conflict in conflicts(rows.questions, classes):
        # The answer of most rows is taken to be right; of equals, the one that the model finds likeliest.
        (answer, (first, *more)), *doubtful = sorted(
            conflict.by_answer.items(), key=lambda each: (-len(each[1]), losses.get(each[1][0].row, (0, 1))[0])
        )
        in_conflict |= {each.row for found in conflict.by_answer.values() for each in found}
        for row, count in ((row, len(found)) for _, found in doubtful for row in found):
            where = f"Line {first.line}" + f" of {first.file}" * (first.file != row.file)
            subject = f"{where} and {len(more)} more have" if more else f"{where} has"
            yield (
                (0, count / (1 + len(more))),
                row,
                f"{subject} this prompt, or nearly, and the answer {gist(answer, 60)}",
            )

    usual = statistics.median(loss / tokens for loss, tokens in losses.values()) if losses else 0
    copies = Counter(each.copies for each in rows.questions)
    unlikely = [
        (loss / tokens / copies[each.copies] ** 2, each)  # copies that agree speak for each other
        for each in rows.questions
        for loss, tokens in [losses.get(each.row, (0, 1))]
        if each.row not in in_conflict and loss > max(_LEAST_LOSS, _TIMES_THE_USUAL_LOSS * usual * tokens)
    ]
    why_untidy, place = _untidiness(rows.questions, classes), 0
    for _, row in sorted(unlikely, key=lambda each: -each[0]):
        given = tuned.answers.get(row.rank) if side == "held out" else None
        if why := why_untidy(row):
            yield (2, 0), row, why
            continue
        place += 1
        if given and (given.text, given.calls) == (row.expected, row.expected_calls):
            continue
        why = "The tuned model finds this answer unlikely"
        why += ", although it trained on it." if side == "trained" else "."
        why += f" It answers {gist(given.text, 100)}" if given and given.text else ""
        yield (1, place / len(rows.questions)), row, why


def _untidiness(questions: list[Question], classes: Classes) -> Callable[[Question], str | None]:
    """Tells what makes a row's answer unlikely though it may be right. Such rows would crowd out the wrong ones."""
    usual = {metric: usual_spellings(classes[metric]) for metric in main_metrics(classes)}
    spaces_are_rare = 2 * sum(each.has_outer_space for each in questions) < len(questions)

    def why(row: Question) -> str | None:
        for metric, label in expected_labels(row).items():
            if (spelling := usual.get(metric, {}).get(label, label)) != label:
                return f'Most rows write the label "{label}" as "{spelling}".'
        is_spaced = row.has_outer_space and spaces_are_rare
        return "Its answer begins or ends with white space, unlike most." if is_spaced else None

    return why


def _losses(rows: HeldOut, tuned: Answers) -> dict[int | None, tuple[float, int]]:
    """Each row's summed loss and its learned tokens."""
    found: dict[int | None, tuple[float, int]] = {}
    for row, (loss, tokens) in zip(rows.groups.rows if rows.groups else [], tuned.losses or [], strict=False):
        so_far = found.get(row, (0, 0))
        found[row] = so_far[0] + loss, so_far[1] + tokens
    return {row: each for row, each in found.items() if each[1]}


def _answer_of(question: Question) -> str:
    return json_text(question.expected_calls) if question.expected_calls else question.expected or ""
