"""Scores some models' answers to one set of held-out rows."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from finetune_api.base import Json
from finetune_api.protocol.replies import ClassScore
from finetune_api.spec.evaluation import MAX_METRIC_CHARACTERS
from finetune_api.spec.metrics import EVAL_LOSS, MACRO_F1, MIN_RECALL, in_suite
from finetune_api.status.reports import Score
from finetune_api.status.score_table import MODELS
from finetune_trainer.run.answers import Answer, Answers
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.held_out import HeldOut
from finetune_trainer.run.task import Classes
from finetune_trainer.scoring.classes import expected_labels, labels_in, main_metrics
from finetune_trainer.scoring.measures import ByClass, MacroF1, Mean, Measure, MinRecall
from finetune_trainer.scoring.scorers import Scorers

_MOST_MISTAKES = 3


class SetScores:
    """`models` has each model's answers by its name, with "tuned" among them. `folder` keeps a judge's verdicts."""

    def __init__(
        self,
        rows: HeldOut,
        models: dict[str, Answers],
        scorers: Scorers,
        classes: Classes,
        folder: RunFolder,
        beat: Callable[[], None],
    ) -> None:
        self.rows, self.models, self.scorers, self._classes = rows, models, scorers, classes
        self._questions = questions = rows.questions
        self._given = {name: each.to(questions) for name, each in models.items()}
        self._by_row = scorers.score(questions, self._given, folder, beat)
        self._groups = np.array([rows.group_of(each.row, index) for index, each in enumerate(questions)], np.int64)
        metrics = scorers.metrics(questions)
        self._by_class = {metric: self._over_classes(metric) for metric in metrics if metric in classes}
        found = [*map(self._mean, metrics), *(each for both in self._by_class.values() for each in both), self._loss()]
        self.measures = {
            each.metric: each for each in found if each.has("tuned") and len(each.metric) <= MAX_METRIC_CHARACTERS
        }

    def scores(self) -> Iterator[Score]:
        digests = {in_suite(self.rows.suite, metric): each for metric, each in self.scorers.digests().items()}
        for metric, measure in self.measures.items():
            tuned, means = (
                measure.estimate("tuned"),
                {name: measure.value(name) for name in MODELS if measure.has(name)},
            )
            score = Score(metric=metric, low=tuned.low, high=tuned.high, rows=tuned.rows, **means)
            score.scorer_digest = digests.get(metric)
            score.is_agreement = any(each.is_by_teacher for each in self._questions) or None
            if measure.has("teacher") and (count := int(measure.shared_with("teacher").sum())) < score.rows:
                score.teacher_rows = count
            if "alias" in measure.scored and self.models["alias"].trained_on:
                score.alias_rows = int((shared := measure.shared_with("alias")).sum())
                score.tuned_on_alias_rows = measure.value("tuned", shared) if score.alias_rows else None
            yield score

    def class_tables(self) -> dict[str, list[ClassScore]]:
        """For each metric with labels, its classes with the weakest first."""
        tables = {metric: self._class_table(metric) for metric in main_metrics(self._by_class)}
        return {in_suite(self.rows.suite, metric): table for metric, table in tables.items() if table}

    def lines(self) -> Iterator[Json]:
        """The lines of evaluation.jsonl."""
        models = [name for name in MODELS if name != "teacher" or name in self.models]
        for index, question in enumerate(self._questions):
            answers = {name: answer for name, each in self._given.items() if (answer := each[index])}
            line: Json = {"file": question.file, "line": question.line}
            line |= {"prompt": question.prompt, "expected": question.expected}
            line |= {name: answers[name].text if name in answers else None for name in models}
            line["scores"] = {name: self._by_row[name][index] for name in answers}
            calls = {"expected": question.expected_calls} | {name: each.calls for name, each in answers.items()}
            more = {
                "suite": self.rows.suite,
                "toolCalls": calls if any(calls.values()) else None,
                "reasoning": {name: each.reasoning for name, each in answers.items() if each.reasoning},
                "cut": [name for name, each in answers.items() if each.is_cut],
                "unjudged": self.scorers.unjudged.get(index),
            }
            yield line | {key: value for key, value in more.items() if value}

    def _mean(self, metric: str) -> Measure:
        scored = {name: np.array([metric in row for row in rows], bool) for name, rows in self._by_row.items()}
        values = {name: np.array([row.get(metric, 0.0) for row in rows]) for name, rows in self._by_row.items()}
        measure = Mean(in_suite(self.rows.suite, metric), self._groups, scored, values)
        if self.scorers.is_pass_or_fail(metric):
            worst = {name: np.where(self._in_doubt(name), name != "tuned", each) for name, each in values.items()}
            measure.worst_case = replace(measure, sums=worst)
        return measure

    def _over_classes(self, metric: str) -> tuple[ByClass, ByClass]:
        wanted = [expected_labels(each).get(metric) for each in self._questions]
        known, present = [each.label for each in self._classes[metric]], [each for each in wanted if each is not None]
        numbers = {label: number for number, label in enumerate(dict.fromkeys([*known, *present]))}
        expected = np.array([len(numbers) if each is None else numbers[each] for each in wanted], np.int64)
        scored, given, worst = {}, {}, {}
        for name, answers in self._given.items():
            scored[name] = np.array([metric in row for row in self._by_row[name]], bool) & (expected < len(numbers))
            said = (labels_in(each.text, each.calls).get(metric) if each else None for each in answers)
            given[name] = np.array([len(numbers) if each is None else numbers.get(each, len(numbers)) for each in said])
            worst[name] = np.where(self._in_doubt(name), len(numbers) if name == "tuned" else expected, given[name])

        def measure(kind: type[ByClass], name: str) -> ByClass:
            found = kind(
                in_suite(self.rows.suite, f"{name}/{metric}"), self._groups, scored, [*numbers], expected, given
            )
            found.worst_case = replace(found, given=worst)
            return found

        return measure(MacroF1, MACRO_F1), measure(MinRecall, MIN_RECALL)

    def _in_doubt(self, model: str) -> list[bool]:
        """The tuned model's answers that were cut, and another's that were cut before they got beyond reasoning."""

        def is_in_doubt(answer: Answer) -> bool:
            return answer.is_cut and (model == "tuned" or bool(answer.reasoning and not (answer.text or answer.calls)))

        return [bool(each and is_in_doubt(each)) for each in self._given[model]]

    def _loss(self) -> Measure:
        """Its rows are sequences of tokens, of which a long text has several."""
        losses = {name: np.array(each.losses) for name, each in self.models.items() if each.losses}
        count = len(losses.get("tuned", ()))
        rows = self.rows.groups.rows[:count] if self.rows.groups else range(count)
        groups = np.array([self.rows.group_of(each, each) for each in rows], np.int64)
        scored = {name: ~np.isin(rows, self.models[name].trained_on or []) for name in losses}
        sums, tokens = {name: each[:, 0] for name, each in losses.items()}, losses["tuned"][:, 1] if count else None
        return Mean(in_suite(self.rows.suite, EVAL_LOSS), groups, scored, sums, tokens)

    def _class_table(self, metric: str) -> list[ClassScore]:
        measure, _ = self._by_class[metric]
        if not measure.has("tuned"):
            return []
        trained = {each.label: each.trained for each in self._classes[metric]}
        names, scored, table = [*measure.labels, None], measure.scored["tuned"], []
        for number, counts in enumerate(measure.counts("tuned").T):
            right, rows, answered = map(int, counts)
            said = measure.given["tuned"][scored & (measure.expected == number)]
            mistakes = Counter(names[each] for each in said if each != number).most_common(_MOST_MISTAKES)
            score = ClassScore(label=measure.labels[number], rows=rows, right=right, answered=answered)
            score.mistaken_for, score.trained = mistakes, trained.get(score.label, 0) if any(trained.values()) else None
            table.append(score)
        return sorted(table, key=lambda each: (2 if each.recall is None else each.recall, -each.rows))
