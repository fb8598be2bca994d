"""A gate's rules against the scores."""

import pytest

from finetune_api.spec.evaluation import GateRule
from finetune_api.status.reports import Score
from finetune_trainer.scoring.gate import failures_of_rule


@pytest.mark.parametrize(
    ("rule", "failure"),
    [
        ({"metric": "m", "atLeast": 0.9}, None),
        ({"metric": "m", "atLeast": 0.90001}, "m is 0.9, and must be at least 0.90001."),
        ({"metric": "m", "noWorseThan": "alias", "tolerance": 0.01}, None),
        ({"metric": "m", "noWorseThan": "alias"}, "m is 0.9, worse than the alias's 0.91."),
        ({"metric": "evalLoss", "noWorseThan": "base"}, None),
        ({"metric": "evalLoss", "noWorseThan": "alias"}, "evalLoss cannot be compared with the alias. Why."),
        ({"metric": "unscored", "atMost": 1}, "unscored scored no row."),
    ],
)
def test_a_rule(rule, failure):
    scores = [Score(metric="m", tuned=0.9, alias=0.91, rows=9), Score(metric="evalLoss", tuned=1, base=2, rows=9)]
    score = next((each for each in scores if each.metric == rule["metric"]), None)
    failures = failures_of_rule(GateRule.model_validate(rule), score, has_an_alias=True, problem="Why.")
    assert list(failures) == ([failure] if failure else [])
