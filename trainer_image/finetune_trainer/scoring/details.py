"""Gathers what a reader needs beside the scores in order to trust them: every model's interval, and the caveats."""

from collections.abc import Iterator

import numpy as np

from finetune_api.spec.metrics import EVAL_LOSS
from finetune_api.status.reports import Score
from finetune_api.status.score_table import MODELS
from finetune_trainer.run.comparison import Comparison
from finetune_trainer.run.held_out import PREPARED
from finetune_trainer.run.records import RunRecord
from finetune_trainer.run.score_details import ScoreDetails, Standing
from finetune_trainer.scoring.measures import Measure
from finetune_trainer.scoring.set_scores import SetScores

_OF_FORM_ALONE = ("json/valid", EVAL_LOSS)  # which tell little of whether an answer is right


def score_details(
    sets: list[SetScores], measures: dict[str, Measure], scores: list[Score], comparison: Comparison, record: RunRecord
) -> ScoreDetails:
    details = ScoreDetails(notes=list(_notes(sets, comparison, record)))
    for score in scores:
        if score.low is not None:
            measure = measures[score.metric]
            details.estimates[score.metric] = {name: measure.estimate(name) for name in MODELS if measure.has(name)}
    details.classes = {metric: table for each in sets for metric, table in each.class_tables().items()}
    evaluation, own = comparison.folder.job.spec.evaluation, sets[0].measures
    gated = [each.metric for each in (evaluation.rules if evaluation else [])]
    candidates = [each for each in (*gated, *details.classes, *own) if each in own and each in details.estimates]
    if headline := min(candidates, key=lambda each: each in _OF_FORM_ALONE, default=None):
        measure = own[headline]
        details.headline, details.groups = headline, len(np.unique(measure.groups[measure.scored["tuned"]]))
        others = (name for name in MODELS if name != "tuned" and measure.has(name))
        details.standings = {name: _standing(measure, name) for name in others}
    return details


def _standing(measure: Measure, other: str) -> Standing:
    if measure.is_clearly_better("tuned", other):
        return "better"
    return "worse" if measure.is_clearly_better(other, "tuned") else "unclear"


def _notes(sets: list[SetScores], comparison: Comparison, record: RunRecord) -> Iterator[str]:
    spec, main = comparison.folder.job.spec, sets[0]
    assert spec.dataset.eval and spec.evaluation
    if not record.has_task or spec.dataset.eval.keeps_overlap:
        yield "The held-out rows may have copies among the training rows, which would make the scores look better."
    elif column := spec.dataset.eval.group_by:
        yield f"No held-out row shares its {column} or its prompt with a training row."
    else:
        yield "No held-out row has a copy or a near copy among the training rows."
    yield "What the base model was trained on before any run here is unknown."
    if runs := comparison.task.unknown_runs:
        yield f"This run went on from {', '.join(runs)}, whose training rows are unknown and may be among those scored."
    if "alias" in main.models and comparison.compared_model() == comparison.tuned:
        yield "The alias leads to this very run."
    elif (alias := main.models.get("alias")) and (alias.trained_on is None or alias.unknown_runs):
        yield "The alias's training rows are unknown. If it has trained on these rows, it looks better than it is."
    if (prompted := main.models.get("prompted")) and prompted.examples is not None:
        wanted = spec.evaluation.prompted.examples
        if prompted.examples < wanted:
            yield f"The prompted model was shown as few as {prompted.examples} of the {wanted} examples asked for."
    if main.rows.folder != PREPARED:
        yield "dataset.eval was corrected after training. The scores are of its new rows, and the curves of its old."
    yield from (note for each in sets for note in each.rows.notes)
