"""An evaluation's scorers as rewards, so that a job needs no code of its own."""

import statistics
from collections.abc import Callable
from typing import Any

from finetune_api.spec import JobSpec
from finetune_api.spec.methods import Reward
from finetune_api.spec.metrics import JSON_FIELD
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.questions import Question
from finetune_trainer.scoring.built_in import BUILT_IN

Exchanges = list[tuple[Question, Answer]]


class ScorerReward:
    """TRL calls it as it does a function. It scores the `exchanges` that were sampled last, and not TRL's texts."""

    def __init__(self, spec: JobSpec, field: str, reward: Reward, exchanges: Callable[[], Exchanges] = list) -> None:
        self.field, self.__name__, self._kind, self._exchanges = field, str(reward.type), reward.type, exchanges
        self.judge = None
        if reward.rubric:
            from finetune_trainer.scoring.judge import Judge  # its HTTP client is slow to load

            self.judge = Judge(field, reward, spec.stall_seconds)

    def __call__(self, **_: Any) -> list[float | None]:
        exchanges = self._exchanges()
        return self.judge.rewards(exchanges) if self.judge else [self.of(*each) for each in exchanges]

    def of(self, question: Question, answer: Answer) -> float | None:
        """A JSON object earns its share of right fields, and a call half for the right tools."""
        scores = BUILT_IN[self._kind](question, answer) if question.has_an_answer else {}
        if answer.calls and not question.expected_calls:  # it has given no answer, whatever its arguments hold
            scores = dict.fromkeys(scores, 0.0)
        fields = [value for name, value in scores.items() if name.startswith(JSON_FIELD)]
        return statistics.fmean(fields or scores.values()) if scores else None
