import pytest

from finetune_cli.manifest.validation import problems_of
from tests.support.evaluating import BASE
from tests.support.specs import manifest


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"dataset": {"eval": None}}, "evaluation needs held-out rows"),
        ({"evaluation": {"gate": [{"metric": "exactmatch", "atLeast": 1}]}}, "Did you mean exactMatch"),
        ({"evaluation": {"gate": [{"metric": "json/fields/a", "atLeast": 1}]}}, "no scorer gives json/fields/a"),
        ({"evaluation": {"gate": [{"metric": "exactMatch", "atLeast": 90}]}}, "Write 90% as 0.9"),
        ({"evaluation": {"gate": [{"metric": "exactMatch"}]}}, "asks for nothing"),
        ({"evaluation": {"gate": [{"metric": "evalLoss", "noWorseThan": "alias"}]}}, "Set output.alias"),
        ({"evaluation": {"scorers": [{"type": "json"}] * 2}}, "a metric already"),
        ({"evaluation": {"scorers": [{"type": "json", "model": "a"}]}}, "type json takes no model"),
        ({"evaluation": {"scorers": [{"type": "judge", "uri": "http://a/v1"}]}}, "needs uri, model and rubric"),
    ],
)
def test_a_mistaken_evaluation_is_refused_offline(changes, complaint):
    assert complaint in " ".join(problems_of(manifest(base=BASE, **changes)))
