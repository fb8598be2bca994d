"""SFT then DPO from one apply, through an eviction; GRPO with code from a ConfigMap; KTO and distillation."""

import math
from statistics import fmean

import pytest

from e2e.support.project import FAULTY_MODEL, TINY, Job
from finetune_api.protocol.job_file import CLAIMS_DIR
from tests.support.preferences import REWARDS, write_inputs
from tests.support.run_folders import assert_same_run, losses, method_metric
from tests.support.specs import env, manifest
from tests.support.tool_use import TEMPLATE, TOOLS, write_tool_rows

pytestmark = pytest.mark.scenario(name="preferences")

DPO = {
    "model": FAULTY_MODEL,
    "method": "dpo",
    "lora": {"from": {"uri": "job://sft"}},
    "dataset": {"uri": "pvc://disk/pairs.jsonl", "eval": {"uri": "pvc://disk/eval-pairs.jsonl"}},
    "training": {"maxSteps": 24, "learningRate": 0.002},
    "compute": {"nodes": 2, "microBatchSize": 1},
    "deepspeed": {"stage": 3},
}


@pytest.fixture(scope="module", autouse=True)
def _inputs(project):
    write_inputs(project.disk)


def test_dpo_follows_sft_from_one_apply_and_its_margin_rises_through_an_eviction(project):
    dpo = Job(project, manifest("dpo", TINY, **DPO, env=env(CUES=f"{CLAIMS_DIR}/disk/cues/dpo")))
    sft = Job(project, manifest("sft", TINY, lora={}, training={"maxSteps": 12}, output={"merge": True}))
    dpo.cues.mkdir(parents=True)
    (dpo.cues / "slow").write_text("1.5")
    project.apply({"apiVersion": "v1", "kind": "List", "items": [dpo.manifest, sft.manifest]})
    dpo.reaches("Pending", "WaitingForJob")
    sft.reaches("Succeeded")

    assert dpo.passes_step(3)["progress"]["metrics"].keys() >= {"reward", "margin"}
    pods = dpo.pods()
    assert len(pods) == 2
    dpo.project.evict(pods[1]["metadata"]["name"])
    dpo.wait(lambda status: status["run"]["attempt"] == 2)
    dpo.hurry()
    status = dpo.reaches("Succeeded")
    run, margins = status["run"], list(method_metric(dpo.folder(), "margin").values())
    print(f"\nDPO's margin: {fmean(margins[:4]):.3f} in the first epoch, {fmean(margins[-4:]):.3f} in the last")
    assert (status["plan"]["stage"], run["disruptions"], run["failures"], run["lostSteps"]) == (3, 1, 0, 0)
    assert losses(dpo.folder())[1] == pytest.approx(math.log(2), abs=1e-4), "the reference is the first job's adapter"
    assert fmean(margins[-4:]) > fmean(margins[:4]) + 0.5
    assert status["progress"]["metrics"]["margin"] == pytest.approx(margins[-1])

    undisturbed = project.start("undisturbed", **DPO, output={"uri": "pvc://disk/other-runs"})
    undisturbed.reaches("Succeeded")
    assert_same_run(dpo.folder(), undisturbed.folder())


def test_grpo_on_two_pods_raises_a_reward_from_a_config_map(project):
    code = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "rewards"}, "data": {"toy.py": REWARDS}}
    project.apply(code)
    reward = {"uri": "configmap://rewards/toy.py", "function": "letters"}
    job = project.start(
        "grpo",
        method="grpo",
        grpo={"rewards": [reward], "numGenerations": 4, "maxCompletionLength": 6},
        dataset={"uri": "pvc://disk/prompts.jsonl"},
        training={"globalBatchSize": 16, "maxSteps": 40},
        compute={"nodes": 2},
    )
    status = job.reaches("Succeeded")
    rewards = list(method_metric(job.folder(), "reward").values())
    print(f"\nGRPO's reward: {fmean(rewards[:5]):.3f} in the first five steps, {fmean(rewards[-5:]):.3f} in the last")
    assert fmean(rewards[-5:]) > fmean(rewards[:5]) + 0.2
    assert status["progress"]["metrics"]["reward"] == pytest.approx(rewards[-1])


def test_grpo_on_two_pods_calls_a_tool_from_a_config_map_through_an_eviction(project):
    project.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "tools"}, "data": {"t.py": TOOLS}})
    write_tool_rows(project.disk)
    warm_up = {"globalBatchSize": 8, "maxSteps": 400, "learningRate": 0.004}
    shown, asked = ({"uri": f"pvc://disk/{name}.jsonl"} for name in ("shown", "asked"))
    project.start("warm", dataset=shown, tokenizer={"chatTemplate": TEMPLATE}, training=warm_up)
    tools = [{"uri": "configmap://tools/t.py", "function": "look_up"}]
    job = project.start(
        "calling",
        model={"uri": "job://warm"},
        method="grpo",
        grpo={"rewards": [{"type": "number"}], "tools": tools, "numGenerations": 4, "maxCompletionLength": 100},
        dataset=asked | {"eval": asked | {"split": "train[:3]", "overlap": "keep"}},
        training={"globalBatchSize": 8, "maxSteps": 40, "learningRate": 1e-4},
        evaluation={"scorers": [{"type": "number"}], "gate": [], "prompted": {"examples": 0}},
        compute={"nodes": 2},
    )
    job.passes_step(1)
    project.evict(job.pods()[1]["metadata"]["name"])
    status = job.reaches("Succeeded")
    assert (status["run"]["disruptions"], status["run"]["failures"], status["run"]["lostSteps"]) == (1, 0, 0)
    assert fmean(method_metric(job.folder(), "toolCalls").values()) > 0.2
    assert status["result"]["scores"][0]["tuned"] == 1


def test_a_model_that_kto_has_tuned_is_distilled_through_an_eviction(project):
    kto = project.start("kto", method="kto", dataset={"uri": "pvc://disk/rated.jsonl"}, training={"maxSteps": 12})
    distill = project.start_faulty(
        "distill",
        slow=0.2,
        method="distill",
        distill={"teacher": {"uri": "job://kto"}, "maxCompletionLength": 4},
        dataset={"uri": "pvc://disk/prompts.jsonl"},
        training={"globalBatchSize": 10, "maxSteps": 30, "learningRate": 0.002},
        compute={"nodes": 2},
    )
    assert kto.reaches("Succeeded")["progress"]["loss"] < 0.5
    distill.passes_step(2)
    project.evict(distill.pods()[1]["metadata"]["name"])
    distill.wait(lambda status: status["run"]["attempt"] == 2)
    distill.hurry()
    run, divergences = distill.reaches("Succeeded")["run"], list(losses(distill.folder()).values())
    assert (run["disruptions"], run["failures"], run["lostSteps"]) == (1, 0, 0)
    assert fmean(divergences[-3:]) < fmean(divergences[:3]) / 2
