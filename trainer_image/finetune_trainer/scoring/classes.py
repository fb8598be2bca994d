"""Tells whether answers, or a field of their JSON, are class labels, and reads an answer's label."""

import json
from array import array
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from finetune_api.base import Json
from finetune_api.protocol.replies import ClassRows
from finetune_api.spec.metrics import JSON_FIELD
from finetune_trainer.run.held_out import HeldOut
from finetune_trainer.run.questions import Question
from finetune_trainer.run.task import Classes, Task
from finetune_trainer.scoring.built_in import json_in

NO_LABEL = -1
_MOST_CLASSES, _MOST_NUMBERS = 100, 20  # more numbers than that are quantities, and not a scale
_LONGEST_LABEL, _LONGEST_ANSWER = 60, 4096
_MOST_FIELDS = 32


def labels_in(text: str | None, calls: list[Json]) -> dict[str, str]:
    """What an answer has for each metric that may compare labels."""
    text = (text or "").strip()
    labels = {"toolCalls/name": ", ".join(sorted(str(each["name"]) for each in calls)) or "(no call)"}
    if text and not calls:
        labels["exactMatch"] = text
    if text.startswith("{") and len(text) <= _LONGEST_ANSWER and isinstance(fields := json_in(text), dict):
        labels |= {JSON_FIELD + key: _as_label(value) for key, value in fields.items()}
    return labels


def expected_labels(question: Question) -> dict[str, str]:
    return labels_in(question.expected, question.expected_calls)


def _as_label(value: object) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value, ensure_ascii=False)


class ClassFinder:
    """Notes each row's labels, in a byte for each, until a metric has shown too many to be classes."""

    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = {}  # of each label, by metric
        self._rows: dict[str, array[int]] = {}
        self._ruled_out: set[str] = set()
        self._count = 0

    def add(self, labels: dict[str, str]) -> None:
        for metric, label in labels.items():
            if metric in self._ruled_out:
                continue
            if metric not in self._numbers:
                if len(self._numbers) + len(self._ruled_out) >= _MOST_FIELDS:
                    continue
                self._numbers[metric], self._rows[metric] = {}, array("b")
            numbers, rows = self._numbers[metric], self._rows[metric]
            number = numbers.setdefault(label, len(numbers))
            if number >= _MOST_CLASSES or len(label) > _LONGEST_LABEL:
                self._ruled_out.add(metric)
                del self._numbers[metric], self._rows[metric]
                continue
            if len(rows) < self._count:
                rows.extend([NO_LABEL] * (self._count - len(rows)))
            rows.append(number)
        self._count += 1

    def by_row(self, copies: NDArray[np.int32]) -> dict[str, NDArray[np.int8]]:
        """The number of each row's label, for each metric whose answers are labels.

        They are if most of them recur in rows that are no copies of each other, which IDs and free text do not.
        """
        found = {}
        for metric, numbers in self._numbers.items():
            labels = np.full(self._count, NO_LABEL, np.int8)
            labels[: len(self._rows[metric])] = self._rows[metric]
            if len(numbers) < 2 or (len(numbers) > _MOST_NUMBERS and all(map(_is_a_number, numbers))):
                continue
            in_groups = np.unique((copies.astype(np.int64) * _MOST_CLASSES + labels)[labels != NO_LABEL])
            groups = np.bincount(in_groups % _MOST_CLASSES)
            if 2 * (groups > 1).sum() > len(numbers):
                found[metric] = labels
        return found

    def counts(
        self, by_row: dict[str, NDArray[np.int8]], trained: NDArray[np.bool_], held_out: NDArray[np.bool_]
    ) -> Classes:
        classes = {}
        for metric, labels in by_row.items():
            sides = [np.bincount(labels[each] + 1, minlength=_MOST_CLASSES + 1)[1:] for each in (trained, held_out)]
            counts = (
                ClassRows(label=label, trained=int(sides[0][number]), held_out=int(sides[1][number]))
                for label, number in self._numbers[metric].items()
            )
            classes[metric] = sorted(counts, key=lambda each: (-each.trained - each.held_out, each.label))
        return classes


def classes_of(questions: list[Question]) -> Classes:
    """For rows that stand by themselves, such as a suite's."""
    finder, everything = ClassFinder(), np.ones(len(questions), bool)
    for question in questions:
        finder.add(expected_labels(question))
    copies = [index if each.copies is None else each.copies for index, each in enumerate(questions)]
    return finder.counts(finder.by_row(np.array(copies, np.int32)), ~everything, everything)


def main_metrics(metrics: Iterable[str]) -> list[str]:
    """Of the metrics that have labels, those to speak of. A JSON answer's fields say more than its whole text."""
    metrics = list(metrics)
    return [each for each in metrics if each.startswith(JSON_FIELD)] or metrics


def usual_spellings(classes: list[ClassRows]) -> dict[str, str]:
    """For each label, the commonest of those that differ from it only in case or in spaces."""
    usual: dict[str, str] = {}
    return {each.label: usual.setdefault(" ".join(each.label.casefold().split()), each.label) for each in classes}


def _is_a_number(label: str) -> bool:
    return label.lstrip("-").replace(".", "", 1).isdigit()


def classes_for(rows: HeldOut, task: Task) -> Classes:
    """The training rows tell best what the classes are. A suite's rows, and an earlier release's, must tell alone."""
    return task.classes if not rows.suite and task.sampled_rows else classes_of(rows.questions)
