"""`make preferences`: the longer runs of adapters, DPO and GRPO on a tiny model, through `finetune run`."""

import pytest

from tests.support.local_runs import finish, start
from tests.support.run_folders import losses

ZERO_3 = {"compute": {"devicesPerNode": 2}, "deepspeed": {"stage": 3}}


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
