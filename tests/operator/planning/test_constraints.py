"""When the plan splits rows over devices, and when it cannot."""

import pytest

from finetune_api.reasons import JobError
from finetune_api.spec import JobSpec
from finetune_cli.manifest.validation import problems_of
from finetune_operator.planning.deepspeed_input import merged, read_overrides
from finetune_operator.planning.plan import make_plan
from tests.support.published_shapes import llama_facts
from tests.support.specs import manifest

LONG = {"lora": {}, "dataset": {"maxLength": 131072}, "compute": {"devicesPerNode": 8, "deviceMemory": "79Gi"}}


def planned(model="Llama-3.1-8B", attention="paddingFree", **changes):
    spec = JobSpec.model_validate(manifest(**merged(LONG, changes))["spec"])
    facts = llama_facts(model, spec)
    facts.shape.attention = attention
    return make_plan(spec, facts, read_overrides(spec, None, facts.global_batch_size))


@pytest.mark.parametrize(("model", "nodes"), [("Llama-3.1-8B", 1), ("Llama-3.1-70B", 4)])
def test_128k_tokens_fit_h100s_with_no_offload(model, nodes):
    plan = planned(model, compute={"nodes": nodes})
    assert (plan.offload, plan.doubtful) == ("none", False)
    assert plan.sequence_parallel > 1
    assert plan.micro_batch_size * plan.gradient_accumulation * plan.layout.data_parallel >= 32


@pytest.mark.parametrize("length", [2048, 8192, 32768])
def test_rows_that_fit_whole_stay_whole(length):
    for memory in ("79Gi", None):
        changes = {"dataset": {"maxLength": length}, "compute": {"deviceMemory": memory}}
        assert planned(**changes).sequence_parallel == 1


def test_activations_are_planned_to_fall_nearly_in_proportion():
    fixed = {"microBatchSize": 1, "gradientCheckpointing": True}
    changes = ({"dataset": {"maxLength": 16384}, "compute": fixed | {"sequenceParallel": each}} for each in (1, 4))
    whole, split = (planned(**each).memory.activations for each in changes)
    assert 3.5 < whole / split <= 4


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"compute": {"devicesPerNode": 6, "sequenceParallel": 3}}, "32 attention heads and the 6 devices. Use 1 or 2"),
        ({"compute": {"attention": "eager"}}, "compute.attention eager pads the rows"),
        ({"compute": {"accelerator": "gaudi"}}, "compute.accelerator gaudi pads"),
        ({"attention": "fused"}, "model.uri hf://org/model has an attention"),
        ({"training": {"extraArgs": {"neftune_noise_alpha": 5}}}, "extraArgs.neftune_noise_alpha pads"),
        ({"training": {"extraArgs": {"label_smoothing_factor": 0.1}}}, "extraArgs.label_smoothing_factor needs"),
    ],
)
def test_a_split_that_cannot_be_made_names_its_cause(changes, words):
    with pytest.raises(JobError, match=words, check=lambda error: error.reason == "InvalidSpec"):
        planned(**merged({"compute": {"sequenceParallel": 2}}, changes))


def test_what_the_spec_alone_rules_out_needs_no_model():
    compute = {"devicesPerNode": 4, "sequenceParallel": 4}
    assert problems_of(manifest(compute=compute)) == []
    (problem,) = problems_of(manifest(compute=compute | {"attention": "sdpa"}))
    assert "compute.attention sdpa pads the rows" in problem


def test_the_grace_period_counts_attention():
    """A step of 32 such rows takes 6.5e17 operations, which is 82 s at the peak rate of 8 H100s."""
    assert planned().grace_seconds > 120 + 2 * 2 * 82
