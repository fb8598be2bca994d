import asyncio
import json

import pytest

import finetune
from e2e.support.kubectl import kubectl
from e2e.support.project import TINY
from tests.support.specs import manifest
from tests.support.ticket_rows import tickets, write_csv

EVALUATED = {
    "dataset": {"eval": {"uri": "pvc://disk/eval.jsonl"}},
    "output": {"alias": "latest"},
}


def test_two_pods_answer_and_a_gate_holds_the_run_back_until_its_bar_is_lowered(project):
    code = {"score.py": "def short(completions): return [len(each) < 10**6 for each in completions]"}
    project.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "checks"}, "data": code})
    scorers = [{"type": "exactMatch"}, {"type": "function", "uri": "configmap://checks/score.py", "function": "short"}]
    evaluation = {"scorers": scorers, "gate": [{"metric": "exactMatch", "atLeast": 0.9}]}
    job = project.start("gated", evaluation=evaluation, compute={"nodes": 2}, **EVALUATED)
    status = job.reaches("Failed", "GateFailed")
    assert "exactMatch is 0, and must be at least 0.9." in status["message"]
    assert [each["metric"] for each in status["result"]["scores"]] == ["exactMatch", "short", "evalLoss"]
    assert "exactMatch=0 (base 0)" in project.kubectl("get", "ftj").stdout
    assert not (project.disk / "runs/latest").exists()

    job.edit(evaluation={"gate": [{"metric": "short", "atLeast": 1}]})
    assert job.reaches("Succeeded", "Completed")["run"]["attempt"] == 1
    assert (project.disk / "runs/latest").resolve() == job.folder()


@pytest.mark.long
def test_a_grouped_split_has_a_prompted_model_and_suspects_and_gains_a_suite_after_training(project):
    write_csv(project.disk / "tickets.csv", tickets(60))
    rows = {"uri": "pvc://disk/tickets.csv", "eval": {"fraction": 0.3, "groupBy": "customer"}}
    evaluation = {"scorers": [{"type": "exactMatch"}], "maxNewTokens": 4}
    job = project.start("grouped", dataset=rows, evaluation=evaluation, compute={"nodes": 2})
    scores = job.reaches("Succeeded", "Completed")["result"]["scores"]
    with_prompted = [each["metric"] for each in scores if "prompted" in each]
    assert with_prompted == ["exactMatch", "macroF1/exactMatch", "minRecall/exactMatch"]
    assert (job.folder() / "suspects.jsonl").exists()
    weights = (job.folder() / "model/model.safetensors").stat().st_mtime_ns

    general = {"rows.jsonl": json.dumps({"prompt": "say cat", "completion": "cat done"})}
    project.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "general"}, "data": general})
    suites = [{"name": "general", "dataset": {"uri": "configmap://general/rows.jsonl"}}]
    job.edit(evaluation={"suites": suites, "gate": [{"metric": "general/evalLoss", "atMost": 0}]})
    assert "general/evalLoss is " in job.reaches("Failed", "GateFailed")["message"]
    assert (job.folder() / "model/model.safetensors").stat().st_mtime_ns == weights


@pytest.mark.long
def test_a_sweep_of_four_has_a_winner_that_is_promoted_through_a_pod(project, tmp_path, kubectl_plugin):
    changes = EVALUATED | {"output": {"uri": "pvc://disk/sweep"}, "evaluation": {"maxNewTokens": 4}, "lora": {}}
    (path := tmp_path / "job.json").write_text(json.dumps(manifest("swept", TINY, **changes)))
    sweep = kubectl("finetune", "sweep", str(path), "--set=training.learningRate=1e-4,1e-2", "--set=lora.r=2,8").stdout
    (path := tmp_path / "sweep.yaml").write_text(sweep)
    names = project.kubectl("apply", "-f", str(path), "-o", "name").stdout.split()
    statuses = [finetune.wait(name.partition("/")[2], namespace=project.namespace, timeout=900) for name in names]
    winner = min(statuses, key=lambda status: status.result.scores[0].tuned).run

    def command(*arguments):
        return kubectl("finetune", *arguments, "-n", project.namespace).stdout

    print(table := command("runs", "pvc://disk/sweep"))
    assert (len(statuses), len(table.splitlines())) == (4, 5)
    assert command("runs", names[0], "--best", "evalLoss") == f"{winner.uri}\n"
    command("promote", winner.uri, "--alias", "best")
    assert (project.disk / "sweep/best").readlink().name == winner.name


@pytest.mark.long
def test_a_notebook_submits_waits_and_edits(project):
    spec, there = manifest("noted", TINY, **EVALUATED)["spec"], {"namespace": project.namespace}

    async def in_a_notebook():
        name = finetune.submit(finetune.JobSpec.model_validate(spec), name="noted", **there)
        with pytest.raises(TimeoutError):
            finetune.wait(name, timeout=0.5, **there)
        assert finetune.wait(name, **there).result.scores is None
        finetune.submit(spec | {"evaluation": {"gate": [{"metric": "evalLoss", "atMost": 0}]}}, name=name, **there)
        with pytest.raises(finetune.FineTuneError, match="GateFailed") as failure:
            finetune.wait(name, **there)
        return failure.value.status, finetune.runs(f"ftj/{name}", **there)

    status, runs = asyncio.run(in_a_notebook())
    assert [each.result.gate.passed for each in runs if each.name == status.run.name] == [False]
