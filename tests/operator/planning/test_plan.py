import json

import pytest

from finetune_api.reasons import JobError
from finetune_api.spec import JobSpec
from finetune_operator.planning.deepspeed_config import deepspeed_config
from finetune_operator.planning.deepspeed_input import read_overrides
from finetune_operator.planning.plan import make_plan
from tests.operator.model_cluster import FACTS
from tests.support.specs import manifest


def planned(file=None, facts=FACTS, **changes):
    if file is not None:
        changes["deepspeed"] = {"configMapRef": {"name": "a", "key": "b"}, **changes.get("deepspeed", {})}
    spec = JobSpec.model_validate(manifest(**changes)["spec"])
    overrides = read_overrides(
        spec, file if isinstance(file, str | None) else json.dumps(file), facts.global_batch_size
    )
    plan = make_plan(spec, facts, overrides)
    return plan, deepspeed_config(spec, plan, overrides)


def test_what_the_user_set_is_kept():
    compute = {"nodes": 3, "microBatchSize": 4, "gradientCheckpointing": False}
    plan, config = planned(compute=compute, deepspeed={"offload": "all"})
    assert (plan.stage, plan.micro_batch_size, plan.gradient_accumulation, plan.gradient_checkpointing) == (
        3,
        4,
        3,
        False,
    )
    assert config["zero_optimization"]["offload_param"]["device"] == "cpu"


def test_a_tutorials_file_supplies_the_stage_and_cannot_turn_off_saving():
    file = {
        "bf16": {"enabled": "auto"},
        "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": [0.9, 0.999]}},
        "train_batch_size": 32,
        "gradient_accumulation_steps": 8,
        "zero_optimization": {"stage": 3, "overlap_comm": True, "stage3_gather_16bit_weights_on_model_save": False},
    }
    inline = {"config": {"zero_optimization": {"overlap_comm": False}}}
    plan, config = planned("\ufeff" + json.dumps(file), compute={"nodes": 2}, deepspeed=inline)
    assert (plan.stage, plan.micro_batch_size, plan.gradient_accumulation) == (3, 2, 8)
    assert config["zero_optimization"]["stage3_gather_16bit_weights_on_model_save"] is True
    assert config["zero_optimization"]["overlap_comm"] is False
    assert "optimizer" not in config


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("{'a': 1}", "a/b is no DeepSpeed JSON file"),
        ("[]", "holds no mapping"),
        ({"zero_optimization": 3}, "zero_optimization is 3, but it must be a mapping"),
        ({"zero_optimization": {"stage": "three"}}, "must be 0, 1, 2 or 3"),
        ({"zero_optimization": {"stage": 2, "offload_param": {"device": "cpu"}}}, "needs a higher one"),
        ({"zero_optimization": {"offload_param": {"device": "nvme"}}}, "only cpu and none"),
        ({"optimizer": {"params": {"lr": 0.1}}}, "lr is 0.1, but training.learningRate is 2e-05"),
        ({"train_batch_size": 4}, "train_batch_size is 4, but training.globalBatchSize is 32"),
        ({"optimizer": {"type": "Lamb"}}, "training.optimizer"),
        ({"scheduler": {"type": "WarmupLR"}}, "set it to constant_with_warmup"),
        ({"fp16": {"enabled": True}}, "training.precision is bf16"),
        ({"gradient_accumulation_steps": 4, "train_micro_batch_size_per_gpu": 1}, "needs 32"),
    ],
)
def test_a_file_that_cannot_be_followed_is_refused_with_the_key_and_the_cure(file, words):
    with pytest.raises(JobError, match=words):
        planned(file)
