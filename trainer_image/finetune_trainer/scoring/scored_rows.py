"""Finds a gate's rule inconclusive although the means meet it: too few rows were scored, or cut answers decide it."""

import statistics
from dataclasses import dataclass

from finetune_api.spec.evaluation import GateRule
from finetune_api.status.reports import Score
from finetune_trainer.run.answers import Answer
from finetune_trainer.scoring.built_in import RowScores
from finetune_trainer.scoring.gate import failures_of_rule

_FEWEST_ROWS = 10


def rows_needed(evaluated: int) -> int:
    return min(_FEWEST_ROWS, evaluated)


@dataclass(frozen=True)
class ScoredRows:
    """Each model's scores and answers, by its name and then in the rows' order."""

    scores: dict[str, list[RowScores]]
    answers: dict[str, list[Answer]]
    binary_metrics: list[str]  # the metrics in which a row scores 0 or 1
    default_limit: int | None  # the tokens at which answers were cut, unless the job chose that limit itself

    def why_inconclusive(self, rule: GateRule) -> str | None:
        """Why a rule on a scorer's metric fails although its means meet it."""
        metric, other = rule.metric, rule.no_worse_than if rule.no_worse_than in self.scores else None
        own = [row for row, each in enumerate(self.scores["tuned"]) if metric in each]
        shared = [row for row in own if other is None or metric in self.scores[other][row]]
        evaluated = len(self.scores["tuned"])
        if len(shared) < rows_needed(evaluated):
            return (
                f"{metric} scored {len(shared):,} of {evaluated:,} rows{' for both models' if other else ''}, and a "
                f"rule needs {rows_needed(evaluated)}. Hold out more rows that it applies to."
            )
        if other and (failure := self._failure(rule.model_copy(update={"at_least": None, "at_most": None}), shared)):
            return f"On the {len(shared):,} rows that both models were scored on, {failure}"
        if (
            self.default_limit
            and metric in self.binary_metrics
            and (failure := self._failure(rule, shared, counts_cuts_against=True))
        ):
            return (
                f"If the answers that were cut at {self.default_limit:,} tokens count against the tuned model, "
                f"{failure} Raise evaluation.maxNewTokens."
            )
        return None

    def _failure(self, rule: GateRule, rows: list[int], *, counts_cuts_against: bool = False) -> str | None:
        def value(model: str, row: int) -> float:
            answer = self.answers[model][row]
            if counts_cuts_against and answer.is_cut:
                if model == "tuned":
                    return 0
                if answer.reasoning and not (answer.text or answer.calls):  # it never got to its answer
                    return 1
            return self.scores[model][row][rule.metric]

        models = [each for each in self.scores if each in ("tuned", rule.no_worse_than)]
        means = {model: statistics.fmean(value(model, row) for row in rows) for model in models}
        score = Score(metric=rule.metric, rows=len(rows), **means)
        return next(failures_of_rule(rule, score, has_an_alias="alias" in means), None)
