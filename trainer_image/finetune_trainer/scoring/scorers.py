"""A job's scorers together. Prepare keeps their code in the run folder, where the publish pod finds it."""

from collections import Counter
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Self

from finetune_api.base import Count
from finetune_api.identity import digest
from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason, did_you_mean, gist
from finetune_api.spec import JobSpec
from finetune_api.spec.evaluation import MAX_METRIC_CHARACTERS, Evaluation
from finetune_api.spec.metrics import JSON_FIELD, metrics_of, underlying
from finetune_trainer.run.answers import Answer, Given
from finetune_trainer.run.code_files import read_code
from finetune_trainer.run.folder import RunFolder, StoredRun
from finetune_trainer.run.held_out import FOLDER
from finetune_trainer.run.questions import Question
from finetune_trainer.run.records import Record
from finetune_trainer.run.task import Classes
from finetune_trainer.scoring.built_in import BUILT_IN, NO_JSON, RowScores, json_in
from finetune_trainer.scoring.function_scorer import FunctionScorer
from finetune_trainer.scoring.gate import rows_needed
from finetune_trainer.scoring.numbers import number_in
from finetune_trainer.scoring.user_functions import load_functions

SETTINGS = f"{FOLDER}/settings.json"
_MOST_FIELDS = 64
# What some row must expect for a scorer to tell anything.
_NEEDS: dict[str, tuple[str, Callable[[Question], bool]]] = {
    "json": ("is JSON", lambda question: json_in(question.expected or "") is not NO_JSON),
    "number": ("has a number", lambda question: number_in(question.expected or "") is not None),
    "toolCalls": ("calls a tool", lambda question: bool(question.expected_calls)),
}


class Settings(Record):
    """evaluation/settings.json: the types of the built-in scorers of dataset.eval, for `finetune evaluate`."""

    scorers: list[str] = []
    max_new_tokens: Count | None = None


class ScorerCode:
    """A job's scorer functions, loaded from their files. `texts` has those by their URIs."""

    def __init__(self, evaluation: Evaluation, texts: dict[str, bytes]) -> None:
        self.texts, files = texts, {uri: (Path(_kept_as(uri)), text) for uri, text in texts.items()}
        self.functions = {each.field: FunctionScorer(each) for each in load_functions(evaluation.all_scorers, files)}

    @classmethod
    def from_its_sources(cls, job: JobFile) -> Self:
        evaluation = job.spec.evaluation or Evaluation()
        return cls(evaluation, read_code(job, evaluation.code_uris))

    @classmethod
    def as_kept(cls, folder: StoredRun, evaluation: Evaluation) -> Self:
        texts = {}
        for uri in evaluation.code_uris.values():
            if (text := folder.store.read(_kept_as(uri))) is None:
                raise folder.damaged(f"{_kept_as(uri)} is gone")
            texts[uri] = text
        return cls(evaluation, texts)

    def keep_in(self, folder: RunFolder) -> None:
        for uri, text in self.texts.items():
            folder.store.write(_kept_as(uri), text)
        if evaluation := folder.job.spec.evaluation:
            scorers: list[str] = [each.type for each in evaluation.scorers if each.type in BUILT_IN]
            folder.write(SETTINGS, Settings(scorers=scorers, max_new_tokens=evaluation.max_new_tokens))


class Scorers:
    """The scorers of one set of held-out rows. Prepare tries them, and the publish pod scores with them."""

    def __init__(self, spec: JobSpec, suite: str, code: ScorerCode) -> None:
        evaluation, self._code, self._suite = spec.evaluation or Evaluation(), code, suite
        self._scorers, self._rules = evaluation.scorers_of(suite), evaluation.rules_of(suite)
        self.reads_calls = any(each.type == "toolCalls" for each in self._scorers.values())
        self._functions, self._judge = [each for field, each in code.functions.items() if field in self._scorers], None
        for field, scorer in self._scorers.items():
            if scorer.rubric:
                from finetune_trainer.scoring.judge import Judge  # its HTTP client is slow to load

                self._judge = Judge(field, scorer, spec.stall_seconds)

    def digests(self) -> dict[str, str]:
        """For each metric whose meaning is the user's own, a digest of what defines it."""
        found = {}
        for scorer in self._scorers.values():
            if scorer.function and scorer.uri:
                found[scorer.function] = digest(self._code.texts[scorer.uri].hex())
            elif scorer.rubric:
                found |= dict.fromkeys(metrics_of(scorer), digest([scorer.rubric, scorer.model]))
        return found

    def is_pass_or_fail(self, metric: str) -> bool:
        return all(metric != each.function for each in self._scorers.values())

    def check(self, questions: list[Question], classes: Classes, *, tries_the_judge: bool) -> None:
        source = f"the suite {self._suite}" if self._suite else "dataset.eval"
        for field, scorer in self._scorers.items():
            _check_rows(f"{field}: {scorer.function or scorer.type}", scorer.type, questions, source)
        fields = self._fields(questions)
        for field, rule in self._rules.items():
            if (plain := underlying(rule.metric)).startswith(JSON_FIELD) and plain not in fields:
                raise JobError(
                    Reason.INVALID_SCORER,
                    f"{field}.metric: no expected answer has the key of {plain}.{did_you_mean(plain, fields)} They "
                    f"give: {', '.join(fields[:8]) or 'none'}.",
                )
            if plain != rule.metric and plain not in classes:
                raise JobError(
                    Reason.INVALID_SCORER,
                    f"{field}.metric is {rule.metric}, but the answers of {plain} are no class labels: those are 2 to "
                    f"100 short values, of which most recur. Gate on {plain} itself.",
                )
        self._check_rows_of_rules(questions)
        for function in self._functions:
            function.try_on(questions)
        if self._judge and tries_the_judge:
            self._judge.try_on(questions)

    def metrics(self, questions: list[Question]) -> list[str]:
        """The names of the metrics, in the spec's order, with the fields of json last."""
        return [name for each in self._scorers.values() for name in metrics_of(each)] + self._fields(questions)

    @property
    def unjudged(self) -> dict[int, str]:
        """The rows that the judge has refused for any model, each with the cause."""
        return self._judge.unjudged if self._judge else {}

    def score(
        self, questions: list[Question], answers: dict[str, Given], folder: RunFolder, beat: Callable[[], None]
    ) -> dict[str, list[RowScores]]:
        """Each model's scores by row. A row that the judge refuses for one is left out for all, to be fair."""
        scores = {name: self._score(questions, each, folder, beat) for name, each in answers.items()}
        for row, of_a_model in product(self.unjudged, scores.values()):
            of_a_model[row].pop("judge", None)
        return scores

    def score_built_in(self, question: Question, answer: Answer) -> RowScores:
        if not question.has_an_answer:
            return {}
        built_in = (BUILT_IN[each.type] for each in self._scorers.values() if each.type in BUILT_IN)
        return {name: value for score in built_in for name, value in score(question, answer).items()}

    def _score(
        self, questions: list[Question], answers: Given, folder: RunFolder, beat: Callable[[], None]
    ) -> list[RowScores]:
        asked = [each for each, answer in zip(questions, answers, strict=True) if answer]
        given = list(filter(None, answers))
        columns = [list(map(self.score_built_in, asked, given))]
        columns += [each.score(asked, given, beat) for each in self._functions]
        columns += [self._judge.score(questions, answers, folder)] if self._judge else []
        reported = set(self.metrics(questions))
        of_asked = (
            {name: value for each in row for name, value in each.items() if name in reported}
            for row in zip(*columns, strict=True)
        )
        return [next(of_asked) if each else {} for each in answers]

    def _check_rows_of_rules(self, questions: list[Question]) -> None:
        """Which rows a built-in metric applies to follows from their expected answers, whatever a model says."""
        rules, needed = self._rules, rows_needed(len(questions))
        counts = Counter(name for each in questions if rules for name in self.score_built_in(each, Answer(text="")))
        for field, rule in rules.items():
            if 0 < (count := counts[underlying(rule.metric)]) < needed:
                raise JobError(
                    Reason.INVALID_SCORER,
                    f"{field}.metric: {rule.metric} applies to {count} of the {len(questions):,} eval rows, and a rule "
                    f"needs {needed}. Hold out more such rows, raise evaluation.rows, or remove the rule.",
                )

    def _fields(self, questions: list[Question]) -> list[str]:
        """The commonest keys of the expected answers, and any other that the gate names."""
        if not any(each.type == "json" for each in self._scorers.values()):
            return []
        values = (json_in(each.expected or "") for each in questions)
        names = Counter(JSON_FIELD + key for each in values if isinstance(each, dict) for key in each)
        usual = [name for name, _ in names.most_common() if len(name) <= MAX_METRIC_CHARACTERS and name.isprintable()]
        gated = [metric for each in self._rules.values() if (metric := underlying(each.metric)) in names]
        return list(dict.fromkeys(usual[:_MOST_FIELDS] + gated))


def _check_rows(subject: str, kind: str, questions: list[Question], source: str) -> None:
    if not questions:
        problem = f"needs rows with a prompt and an answer, and those of {source} are plain text"
        raise JobError(Reason.INVALID_SCORER, f"{subject} {problem}. Remove it, and gate on evalLoss.")
    if kind in BUILT_IN and not any(each.has_an_answer for each in questions):
        raise JobError(
            Reason.INVALID_SCORER,
            f"{subject} needs an expected answer, and none of the {len(questions):,} eval rows has one. Give them a "
            "completion, or use a function or a judge.",
        )
    if kind in _NEEDS and not any(map(_NEEDS[kind][1], questions)):
        raise JobError(
            Reason.INVALID_SCORER,
            f"{subject} has nothing to compare, since no expected answer {_NEEDS[kind][0]}. The first is "
            f'"{gist(questions[0].expected, 100)}". Use another scorer.',
        )


def _kept_as(uri: str) -> str:
    return f"{FOLDER}/scorer_{digest(uri)}.py"
