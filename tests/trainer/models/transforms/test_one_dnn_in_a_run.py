"""oneDnn is applied through the table, in training and in evaluation, and changes no loss."""

import pytest

from tests.support.forked_ranks import outcome_of
from tests.support.run_folders import losses

RUN = {
    "lora": {},
    "dataset": {"eval": {"uri": "./eval.jsonl"}},
    "training": {"maxSteps": 2, "precision": "fp32"},
    "reporting": {"everySteps": 1},
    "evaluation": {"scorers": [{"type": "exactMatch"}], "maxNewTokens": 3},
}


def test_products_go_through_it_in_training_and_in_evaluation(ranks, here, job_file):
    def attempt(name, **options):
        channel = ranks(job_file(**RUN).model_copy(update={"run_name": name}), **options)
        assert outcome_of(channel).failure is None, channel.log("rank-0").read_text()
        return channel

    attempt("plain")
    trained = attempt("fast", IN_A_RANK="one_dnn_on_any_cpu")
    evaluated = attempt("fast", IN_A_RANK="one_dnn_on_any_cpu", program="evaluation")
    assert [(each.name, each.reason) for each in trained.report().transforms[-2:]] == [
        ("cpuAdam", "The optimizer is not offloaded."),
        ("oneDnn", None),
    ]
    assert all("A product through oneDNN" in each.log("rank-0").read_text() for each in (trained, evaluated))
    assert losses(here / "runs/fast") == pytest.approx(losses(here / "runs/plain"), abs=1e-4)
