"""The longer runs of adapters, DPO and GRPO on a tiny model, through `finetune run`."""

import math
import signal

import pytest
from peft import AutoPeftModelForCausalLM

from finetune_operator.planning.deepspeed_input import merged
from tests.support.local_runs import finish, start
from tests.support.preferences import DPO, GRPO, dpo_with_plain_trl, grpo_with_plain_trl, preferences, write_inputs
from tests.support.run_folders import assert_same_run, losses, method_metric, metrics
from tests.support.specs import env
from tests.support.tiny_model import write_jsonl

pytestmark = pytest.mark.long

FAULTY = {"uri": "./faulty", "trustRemoteCode": True}
SHORT = {"globalBatchSize": 7, "maxSteps": 6, "learningRate": 0.002}
ZERO_3 = {"compute": {"devicesPerNode": 2}, "deepspeed": {"stage": 3}}


@pytest.fixture(autouse=True)
def _inputs(here):
    write_inputs(here)


@pytest.mark.parametrize(
    "first",
    [
        {"lora": {"r": 4, "modulesToSave": ["norm"]}, "tokenizer": {"addTokens": ["<tool>"]}},
        {"lora": {"extraArgs": {"use_dora": True}, "modulesToSave": ["lm_head"]}, "model": {"uri": "./base"}},
    ],
    ids=["added tokens", "dora"],
)
def test_an_adapter_goes_on_from_where_it_was_left_on_any_layout(here, first):
    result = finish(start(here, "first", **first, training={"maxSteps": 4}))
    again = {"model": first.get("model", {}), "lora": {"from": {"uri": result["uri"]}}, "training": {"maxSteps": 4}}
    for run in start(here, "single", **again), start(here, "sharded", **again, **ZERO_3):
        second = finish(run)
        assert second["baseEvalLoss"] == pytest.approx(result["evalLoss"], abs=1e-4)
        assert second["evalLoss"] < result["evalLoss"]
    assert losses(here / "runs/sharded") == pytest.approx(losses(here / "runs/single"), abs=1e-4)


@pytest.mark.parametrize(
    ("layout", "settings"),
    [
        ({"compute": {"devicesPerNode": 2, "microBatchSize": 3, "attention": "sdpa"}}, {"ld_alpha": 0.5}),
        (
            {"compute": {"devicesPerNode": 2, "gradientCheckpointing": True}, "deepspeed": {"stage": 2}},
            {"use_weighting": True},
        ),
    ],
    ids=["padded ddp", "recomputed zero-2"],
)
def test_dpo_with_an_adapter_and_other_losses_is_plain_trls(here, layout, settings):
    dpo = {"beta": 0.3, "lossType": ["sigmoid", "ipo"]}
    run = start(here, "dpo", **DPO, dpo=dpo, lora={}, training=SHORT | {"extraArgs": settings}, **layout)
    of_trl, margins, eval_loss = dpo_with_plain_trl(
        str(here / "model"), SHORT, here / "trl", lora=True, beta=0.3, loss_type=dpo["lossType"], **settings
    )
    assert finish(run)["evalLoss"] == pytest.approx(eval_loss, rel=1e-3)
    assert losses(here / "runs/dpo") == pytest.approx(of_trl, rel=1e-3)
    assert method_metric(here / "runs/dpo", "margin") == pytest.approx(margins, abs=1e-3)


def test_dpo_with_the_sft_loss_is_the_same_in_any_micro_batches(here):
    changes = DPO | {"dpo": {"lossType": ["sigmoid", "sft"]}, "training": SHORT}
    for run in [start(here, f"by-{size}", **changes, compute={"microBatchSize": size}) for size in (1, 7)]:
        finish(run)
    assert losses(here / "runs/by-7") == pytest.approx(losses(here / "runs/by-1"), abs=1e-4)


def test_dpo_from_an_adapter_keeps_that_as_its_reference_through_a_resume_under_zero_3(here):
    adapter = finish(start(here, "sft", lora={}, training={"maxSteps": 6}))["uri"]
    changes = merged(DPO | ZERO_3, {"compute": {"microBatchSize": 2}, "reporting": {"everySteps": 2}})
    changes |= {"model": FAULTY, "lora": {"from": {"uri": adapter}}, "training": SHORT}
    undisturbed = start(here, "undisturbed", **changes)
    assert "resumes from step 3" in finish(start(here, "resumed", **changes, env=env(FAULT="term:1:5")), code=1)
    result, folder = finish(start(here, "resumed", **changes)), here / "runs/resumed"
    finish(undisturbed)
    assert_same_run(folder, here / "runs/undisturbed")
    assert losses(folder, "metrics") == losses(here / "runs/undisturbed", "metrics")

    first = AutoPeftModelForCausalLM.from_pretrained(adapter, is_trainable=True)
    _, margins, eval_loss = dpo_with_plain_trl(first, SHORT, here / "trl")
    assert (result["baseEvalLoss"], result["evalLoss"]) == pytest.approx((math.log(2), eval_loss), abs=1e-4)
    assert method_metric(folder, "margin")[4] == pytest.approx((margins[3] + margins[4]) / 2, abs=1e-4)


def test_dpo_that_is_stopped_while_it_scores_the_reference_keeps_those_scores(here):
    write_jsonl(here / "pairs.jsonl", preferences(1500))
    changes = DPO | {"training": {"globalBatchSize": 500, "maxSteps": 3}, "compute": {"microBatchSize": 1}}
    run = start(here, "stopped", **changes)
    next(line for line in run.stderr if "1,505 left" in line)
    run.send_signal(signal.SIGINT)
    finish(run, code=1)
    run = start(here, "stopped", **changes)
    assert "1,505 left" not in next(line for line in run.stderr if "Scoring the rows" in line)
    run.send_signal(signal.SIGINT)
    finish(run, code=1)


def test_grpo_has_the_rewards_and_gradients_of_plain_trl(here):
    training, settings = {"globalBatchSize": 8, "maxSteps": 8, "learningRate": 0.01}, {"beta": 0.1, "temperature": 0.8}
    changes = {"model": {"uri": "./base"}, "training": training | {"extraArgs": settings}}
    run = start(here, "grpo", **merged(GRPO, changes), compute={"microBatchSize": 3})
    rewards, norms = grpo_with_plain_trl(here / "base", training, here / "trl", **settings)
    finish(run)
    assert any(norms.values())
    assert method_metric(here / "runs/grpo", "reward") == pytest.approx(rewards, abs=1e-5)
    assert losses(here / "runs/grpo", "gradNorm") == pytest.approx(norms, rel=1e-2, abs=1e-4)


@pytest.mark.parametrize("gathers", [True, False], ids=["gathered", "split"])
def test_grpo_with_an_adapter_under_zero_3_resumes_exactly(here, gathers):
    rewards = [*GRPO["grpo"]["rewards"], {"uri": "./rewards.py", "function": "ends", "weight": 0.5}]
    compute = {"microBatchSize": 4, "gradientCheckpointing": True, "extraArgs": {"ds3_gather_for_generation": gathers}}
    changes = merged(GRPO | ZERO_3, {"grpo": {"rewards": rewards}, "training": {"maxSteps": 6}, "compute": compute})
    changes |= {"model": FAULTY, "lora": {}, "output": {"samples": [{"prompt": "say red"}]}}
    undisturbed = start(here, "undisturbed", **changes)
    assert "resumes from step" in finish(start(here, "resumed", **changes, env=env(FAULT="term:1:20")), code=1)
    assert finish(start(here, "resumed", **changes))["samples"] == finish(undisturbed)["samples"]
    assert_same_run(here / "runs/resumed", here / "runs/undisturbed")
    assert losses(here / "runs/resumed", "metrics") == losses(here / "runs/undisturbed", "metrics")
    last = metrics(here / "runs/resumed")[-1]["metrics"]
    assert last["reward"] == pytest.approx(last["rewards/letters"] + last["rewards/ends"] / 2, abs=0.01)


def test_a_reward_that_breaks_in_training_is_named_with_its_line(here):
    code = "def letters(completions, trainer_state):\n  return [1 / (2 - trainer_state.global_step)] * len(completions)"
    (here / "rewards.py").write_text(code)
    log = finish(start(here, "broken", **GRPO), code=1)
    assert "grpo.rewards[0]: letters in ./rewards.py raised ZeroDivisionError at line 2" in log
