"""What a job with no field set for it refuses, holds back and delivers."""

import pytest

from tests.support.tiny_model import pairs, write_jsonl

pytestmark = pytest.mark.long


def test_a_ruined_run_is_held_back_until_the_gate_is_emptied(project):
    changes = {"dataset": {"eval": {"uri": "pvc://disk/eval.jsonl"}}, "training": {"learningRate": 5.0}}
    job = project.start("ruined", output={"alias": "latest"}, **changes)
    assert job.reaches("Failed", "GateFailed")["result"]["ruin"]["reason"] == "ModelGotWorse"
    assert not (project.disk / "runs/latest").exists()

    steps = (job.folder() / "metrics.jsonl").read_text()
    job.edit(evaluation={"gate": []})
    job.reaches("Succeeded", "Completed")
    assert (job.folder() / "metrics.jsonl").read_text() == steps  # it is scored, and not trained again
    assert (project.disk / "runs/latest").resolve() == job.folder()


def test_rows_that_are_too_long_are_refused_and_cut_only_on_request(project):
    write_jsonl(project.disk / "long.jsonl", [*pairs(20), {"prompt": "say red", "completion": "red " * 300}])
    job = project.start("long", dataset={"uri": "pvc://disk/long.jsonl"})
    assert "dataset.maxLength to 128" in job.reaches("Failed", "InvalidDataset")["message"]

    job.edit(dataset={"maxLength": 128})
    assert "RowsCut" in [each["reason"] for each in job.reaches("Succeeded")["warnings"]]


def test_an_adapter_that_servers_refuse_is_also_merged(project):
    job = project.start("dora", lora={"extraArgs": {"use_dora": True}})
    result = job.reaches("Succeeded", "Completed")["result"]
    assert (result["uri"].rpartition("/")[2], result["alsoMerged"]) == ("adapter", True)
    assert (job.folder() / "model/config.json").exists()
