"""evaluation/details.json: what the report shows of an evaluation beyond the scores in result.json."""

from typing import Literal

from finetune_api.base import Count, Document
from finetune_api.protocol.replies import ClassScore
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


class ScoreDetails(Record):
    headline: str | None = None  # the metric that tells best how the model does
    estimates: dict[str, dict[str, Estimate]] = {}  # by metric, and then by model
    standings: dict[str, Standing] = {}  # of the tuned model against each other one, on the headline metric
    groups: Count | None = None  # of the headline metric's rows
    classes: dict[str, list[ClassScore]] = {}  # by metric, with the weakest class first
    notes: list[str] = []
