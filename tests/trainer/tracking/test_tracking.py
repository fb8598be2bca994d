"""What the trackers are sent, and under which names."""

import pytest

from finetune_api.spec.output import Mlflow
from finetune_api.status.reports import Result, Score
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.tracking.base import parameters_of, scores_of
from finetune_trainer.tracking.mlflow_run import experiment_name


def test_every_json_key_gets_a_name_of_its_own_that_mlflow_takes():
    from mlflow.utils.validation import _validate_metric

    keys = ["team", "团队", "级别", "a b", "a_b", "a?b", "..", "", "a//b"]
    scores = [Score(metric=f"json/fields/{key}", tuned=1, rows=1) for key in keys]
    names = list(scores_of(Result.model_construct(scores=scores)))
    assert (len(names), names[2]) == (2 * len(keys), "scores/json/fields/团队/tuned")
    for name in names:
        _validate_metric(name, 1.0, 0, 0)


def test_a_signed_url_does_not_reach_a_tracker(prepare, job_file):
    prepare()
    record = RunFolder(job_file()).prepared_record()
    record.resolved["dataset"]["sources"] = [{"uri": "https://user:word@example.com/rows.csv?signature=x"}]
    assert parameters_of(record)["dataset.sources.0.uri"] == "https://example.com/rows.csv"


@pytest.mark.parametrize(
    ("uri", "experiment", "name"),
    [
        ("http://mlflow:5000", None, "job"),
        ("databricks", None, "/Shared/job"),
        ("databricks://profile", "support", "/Shared/support"),
        ("databricks", "/Users/team/support", "/Users/team/support"),
    ],
)
def test_an_experiment_on_databricks_is_a_path(uri, experiment, name):
    assert experiment_name(Mlflow(uri=uri, experiment=experiment), "job") == name
