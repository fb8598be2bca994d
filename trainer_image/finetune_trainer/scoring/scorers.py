"""A job's scorers together. Prepare keeps their code in the run folder, where the publish pod finds it."""

from collections import Counter
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Self

from finetune_api.identity import digest
from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason, did_you_mean, gist
from finetune_api.spec.evaluation import MAX_METRIC_CHARACTERS, Evaluation
from finetune_api.spec.metrics import JSON_FIELD, metrics_of
from finetune_trainer.run.answers import FOLDER, Answer
from finetune_trainer.run.code_files import read_code
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.questions import Question
from finetune_trainer.scoring.built_in import BUILT_IN, NO_JSON, RowScores, json_in
from finetune_trainer.scoring.function_scorer import FunctionScorer
from finetune_trainer.scoring.numbers import number_in
from finetune_trainer.scoring.scored_rows import rows_needed
from finetune_trainer.scoring.user_functions import load_functions

_MOST_FIELDS = 64
# What some row must expect for a scorer to tell anything.
_NEEDS: dict[str, tuple[str, Callable[[Question], bool]]] = {
    "json": ("is JSON", lambda question: json_in(question.expected or "") is not NO_JSON),
    "number": ("has a number", lambda question: number_in(question.expected or "") is not None),
    "toolCalls": ("calls a tool", lambda question: bool(question.expected_calls)),
}


class Scorers:
    """A job's scorers, with their code loaded. Prepare tries them, and the publish pod scores with them."""

    def __init__(self, evaluation: Evaluation, code: dict[str, bytes], stall_seconds: int) -> None:
        self._evaluation, self._code = evaluation, code
        self._scorers = {f"evaluation.scorers[{index}]": each for index, each in enumerate(evaluation.scorers)}
        self.reads_calls = any(each.type == "toolCalls" for each in evaluation.scorers)
        files = {uri: (Path(_kept_as(uri)), text) for uri, text in code.items()}
        self._functions, self._judge = list(map(FunctionScorer, load_functions(self._scorers, files))), None
        for field, scorer in self._scorers.items():
            if scorer.rubric:
                from finetune_trainer.scoring.judge import Judge  # its HTTP client is slow to load

                self._judge = Judge(field, scorer, stall_seconds)

    def digests(self) -> dict[str, str]:
        """For each metric whose meaning is the user's own, a digest of what defines it."""
        found = {}
        for scorer in self._evaluation.scorers:
            if scorer.function and scorer.uri:
                found[scorer.function] = digest(self._code[scorer.uri].hex())
            elif scorer.rubric:
                found |= dict.fromkeys(metrics_of(scorer), digest([scorer.rubric, scorer.model]))
        return found

    @classmethod
    def from_their_sources(cls, job: JobFile) -> Self:
        evaluation = job.spec.evaluation or Evaluation()
        return cls(evaluation, read_code(job, evaluation.code_uris), job.spec.stall_seconds)

    @classmethod
    def as_kept(cls, folder: RunFolder) -> Self:
        evaluation, code = folder.job.spec.evaluation or Evaluation(), {}
        for uri in evaluation.code_uris.values():
            if (text := folder.store.read(_kept_as(uri))) is None:
                raise folder.damaged(f"{_kept_as(uri)} is gone")
            code[uri] = text
        return cls(evaluation, code, folder.job.spec.stall_seconds)

    def keep_in(self, folder: RunFolder) -> None:
        for uri, text in self._code.items():
            folder.store.write(_kept_as(uri), text)

    def check(self, questions: list[Question], *, tries_the_judge: bool) -> None:
        for field, scorer in self._scorers.items():
            _check_rows(f"{field}: {scorer.function or scorer.type}", scorer.type, questions)
        fields = self._fields(questions)
        for index, rule in enumerate(self._evaluation.rules):
            if rule.metric.startswith(JSON_FIELD) and rule.metric not in fields:
                raise JobError(
                    Reason.INVALID_SCORER,
                    f"evaluation.gate[{index}].metric: no expected answer has the key of {rule.metric}."
                    f"{did_you_mean(rule.metric, fields)} They give: {', '.join(fields[:8]) or 'none'}.",
                )
        self._check_rows_of_rules(questions)
        for function in self._functions:
            function.try_on(questions)
        if self._judge and tries_the_judge:
            self._judge.try_on(questions)

    @property
    def unjudged(self) -> dict[int, str]:
        """The rows that the judge has refused for any model, each with the cause."""
        return self._judge.unjudged if self._judge else {}

    def metrics(self, questions: list[Question]) -> list[str]:
        """The names of the metrics, in the spec's order, with the fields of json last."""
        return [name for each in self._scorers.values() for name in metrics_of(each)] + self._fields(questions)

    def score(
        self, questions: list[Question], answers: dict[str, list[Answer]], folder: RunFolder, beat: Callable[[], None]
    ) -> dict[str, list[RowScores]]:
        """Each model's scores by row. A row that the judge refuses for one is left out for all, to be fair."""
        scores = {name: self._score(questions, each, folder, beat) for name, each in answers.items()}
        for row, of_a_model in product(self.unjudged, scores.values()):
            of_a_model[row].pop("judge", None)
        return scores

    def _score(
        self, questions: list[Question], answers: list[Answer], folder: RunFolder, beat: Callable[[], None]
    ) -> list[RowScores]:
        built_in = (BUILT_IN[each.type] for each in self._scorers.values() if each.type in BUILT_IN)
        columns = [list(map(each, questions, answers)) for each in built_in]
        columns += [each.score(questions, answers, beat) for each in self._functions]
        columns += [self._judge.score(questions, answers, folder)] if self._judge else []
        reported = set(self.metrics(questions))
        return [
            {name: value for column in columns for name, value in column[row].items() if name in reported}
            for row in range(len(questions))
        ]

    def _check_rows_of_rules(self, questions: list[Question]) -> None:
        """Which rows a built-in metric applies to follows from their expected answers, whatever a model says."""
        rules, needed = self._evaluation.rules, rows_needed(len(questions))
        built_in = [BUILT_IN[each.type] for each in self._scorers.values() if each.type in BUILT_IN and rules]
        counts = Counter(name for score in built_in for each in questions for name in score(each, Answer(text="")))
        for index, rule in enumerate(rules):
            if 0 < counts[rule.metric] < needed:
                raise JobError(
                    Reason.INVALID_SCORER,
                    f"evaluation.gate[{index}].metric: {rule.metric} applies to {counts[rule.metric]} of the "
                    f"{len(questions):,} eval rows, and a rule needs {needed}. Hold out more such rows, raise "
                    "evaluation.rows, or remove the rule.",
                )

    def _fields(self, questions: list[Question]) -> list[str]:
        """The commonest keys of the expected answers, and any other that the gate names."""
        if not any(each.type == "json" for each in self._scorers.values()):
            return []
        values = (json_in(each.expected or "") for each in questions)
        names = Counter(JSON_FIELD + key for each in values if isinstance(each, dict) for key in each)
        usual = [name for name, _ in names.most_common() if len(name) <= MAX_METRIC_CHARACTERS and name.isprintable()]
        gated = [each.metric for each in self._evaluation.rules if each.metric in names]
        return list(dict.fromkeys(usual[:_MOST_FIELDS] + gated))


def _check_rows(subject: str, kind: str, questions: list[Question]) -> None:
    if not questions:
        problem = "needs rows with a prompt to answer, and those of dataset.eval are plain text"
        raise JobError(Reason.INVALID_SCORER, f"{subject} {problem}. Remove it, and gate on evalLoss.")
    if kind in BUILT_IN and (lacking := sum(each.expected is None for each in questions)):
        raise JobError(
            Reason.INVALID_SCORER,
            f"{subject} needs an expected answer, and {lacking:,} of the {len(questions):,} eval rows have none. Give "
            "them a completion, or use a function or a judge.",
        )
    if kind in _NEEDS and not any(map(_NEEDS[kind][1], questions)):
        raise JobError(
            Reason.INVALID_SCORER,
            f"{subject} has nothing to compare, since no expected answer {_NEEDS[kind][0]}. The first is "
            f'"{gist(questions[0].expected, 100)}". Use another scorer.',
        )


def _kept_as(uri: str) -> str:
    return f"{FOLDER}/scorer_{digest(uri)}.py"
