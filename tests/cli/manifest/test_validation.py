import pytest

from finetune_cli.display.output import InputError
from finetune_cli.manifest.kubectl_yaml import read_documents
from finetune_cli.manifest.validation import problems_of
from tests.support.evaluating import BASE
from tests.support.specs import manifest

SUITE = {"name": "general", "dataset": {"uri": "./general.jsonl"}}


def gated(rule, **more):
    return {"evaluation": {"scorers": [{"type": "number"}], "suites": [SUITE], "gate": [rule]} | more}


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"dataset": {"eval": None}}, "evaluation needs held-out rows"),
        ({"evaluation": {"gate": [{"metric": "exactmatch", "atLeast": 1}]}}, "Did you mean exactMatch"),
        ({"evaluation": {"gate": [{"metric": "json/fields/a", "atLeast": 1}]}}, "no scorer gives json/fields/a"),
        (gated({"metric": "macroF1", "atLeast": 1}), "Write macroF1/exactMatch."),
        (gated({"metric": "macroF1/number", "atLeast": 1}), "number has no class labels"),
        (gated({"metric": "general/number", "atLeast": 1}), "Add its scorer to the scorers of the suite general"),
        (gated({"metric": "evalLoss", "betterThan": "prompted"}), "and so no evalLoss. Compare with base"),
        (gated({"metric": "number", "betterThan": "alias"}), "betterThan is alias, but the job has none"),
        (gated({"metric": "number", "betterThan": "prompted"}, prompted={"examples": 0}), "examples: 0 turns off"),
        (gated({"metric": "number", "atLeast": 1}, suites=[SUITE, SUITE]), "other metrics begin with general"),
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


@pytest.mark.parametrize(
    ("changes", "cure"),
    [
        ({"output": {"uri": "runs"}}, "If it is a path, write ./runs"),
        ({"dataset": {"uri": "An export (1).csv"}}, "If it is a path, write ./An export (1).csv"),
        ({"output": {"uri": "~/runs"}}, "~ is not expanded"),
        ({"epochs": 2}, "It belongs under training."),
    ],
)
def test_a_common_slip_gets_its_cure(changes, cure):
    assert cure in " ".join(problems_of(manifest(base=BASE, **changes)))


def test_a_key_that_is_written_twice_is_refused_but_one_that_overrides_a_merge_is_not(tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text("a: &a {x: x, z: [x, x, x]}\nb: {<<: *a, x: 2}\n---\na: 1\n")
    assert read_documents(str(path))[0]["b"]["x"] == 2
    path.write_text("spec:\n  training: {epochs: 9}\n  training: {seed: 1}\n")
    with pytest.raises(InputError, match="line 3: training is written twice"):
        read_documents(str(path))
