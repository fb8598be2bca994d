"""evaluation/details.json: what the report shows of an evaluation beyond the scores in result.json."""

from typing import Literal

from finetune_api.base import Count, Document
from finetune_trainer.run.held_out import FOLDER
from finetune_trainer.run.records import Record

DETAILS = f"{FOLDER}/details.json"
SUSPECTS = "suspects.jsonl"
Standing = Literal["better", "worse", "unclear"]


class Estimate(Document):
    """A model's value of a metric, with its 95% interval."""

    mean: float
    low: float | None = None
    high: float | None = None
    rows: Count


class ClassScore(Document):
    """How the tuned model does on one class."""

    label: str
    trained: Count | None = None  # the training rows that have it, if that is known
    rows: Count
    right: Count
    answered: Count  # the rows that were answered with it, rightly or not
    mistaken_for: list[tuple[str | None, Count]] = []  # the commonest first. None is an answer that is no label

    @property
    def recall(self) -> float | None:
        return self.right / self.rows if self.rows else None

    @property
    def precision(self) -> float | None:
        return self.right / self.answered if self.answered else None

    @property
    def f1(self) -> float | None:
        return 2 * self.right / (self.rows + self.answered) if self.rows else None


class ScoreDetails(Record):
    headline: str | None = None  # the metric that tells best how the model does
    estimates: dict[str, dict[str, Estimate]] = {}  # by metric, and then by model
    standings: dict[str, Standing] = {}  # of the tuned model against each other one, on the headline metric
    groups: Count | None = None  # of the headline metric's rows
    classes: dict[str, list[ClassScore]] = {}  # by metric, with the weakest class first
    notes: list[str] = []
