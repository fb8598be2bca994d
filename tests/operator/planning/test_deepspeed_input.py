"""DeepSpeed's settings at stage 0, where no DeepSpeed runs."""

import json

import pytest

from finetune_api.reasons import JobError
from finetune_api.spec import JobSpec
from finetune_operator.job_defaults import with_defaults
from finetune_operator.planning.deepspeed_input import read_overrides
from tests.operator.model_cluster import ModelCluster
from tests.support.specs import manifest

SETTINGS = {"fp16": {"enabled": "auto", "initial_scale_power": 8}}
IN_A_FILE = {"configMapRef": {"name": "settings", "key": "ds.json"}}


def spec_with(deepspeed):
    return JobSpec.model_validate(manifest(deepspeed=deepspeed)["spec"])


@pytest.mark.parametrize(
    ("deepspeed", "file"),
    [
        ({"stage": 0, "config": SETTINGS}, None),
        ({"config": SETTINGS | {"zero_optimization": {"stage": 0}}}, None),
        ({"stage": 0} | IN_A_FILE, json.dumps(SETTINGS)),
    ],
)
def test_a_setting_that_stage_0_would_ignore_is_refused(deepspeed, file):
    with pytest.raises(JobError, match=r"fp16\.initial_scale_power is 8, but stage 0 is plain DDP"):
        read_overrides(spec_with(deepspeed), file, 32)


def test_such_a_job_fails_before_it_has_a_pod():
    cluster = ModelCluster(deepspeed={"stage": 0, "config": SETTINGS})
    assert (cluster.settle().reason, cluster.created) == ("InvalidSpec", [])


def test_stage_0_takes_the_settings_that_the_plan_keeps():
    config = {"zero_optimization": {"stage": 0}, "train_micro_batch_size_per_gpu": 2, "bf16": {"enabled": "auto"}}
    overrides = read_overrides(spec_with({"config": config}), None, 32)
    assert (overrides.stage, overrides.micro_batch_size) == (0, 2)


@pytest.mark.parametrize(
    ("own", "default"), [({"stage": 0}, {"config": SETTINGS} | IN_A_FILE), ({"config": SETTINGS}, {"stage": 0})]
)
def test_a_default_that_would_get_a_job_refused_is_passed_over(own, default):
    assert with_defaults(spec_with(own), {"deepspeed": default}).deepspeed == spec_with(own).deepspeed
