"""What prepare reads off a model's config, and `finetune plan`, which needs nothing more."""

import json
import os

import pytest

from finetune_api.quantities import GIB
from finetune_api.spec import JobSpec
from finetune_api.status.plan import Layout
from finetune_cli.manifest.kubectl_yaml import read_documents
from finetune_operator.planning.choice import Choice, Task
from finetune_operator.planning.deepspeed_input import read_overrides
from finetune_operator.planning.memory import device_memory
from finetune_operator.planning.plan import make_plan
from finetune_trainer.prepare.__main__ import survey
from finetune_trainer.runtime.channel import AgentChannel
from tests.support.environment import ROOT
from tests.support.local_runs import start
from tests.support.published_shapes import SHAPES, llama_facts, write_config


@pytest.fixture
def facts_of(here, job_file):
    def find(name, spec=None, **changes):
        job = job_file(model={"uri": str(write_config(here / name, name))}, **changes)
        if spec:
            job.spec = spec.model_copy(update={"model": spec.model.model_copy(update={"uri": job.spec.model.uri})})
        (here / "job.json").write_text(json.dumps(job.to_json()))
        return job.spec, survey(AgentChannel(here, here, os.getpid())).facts

    return find


@pytest.mark.parametrize("name", SHAPES)
def test_parameters_are_counted_exactly_from_a_config_alone(facts_of, name):
    assert facts_of(name)[1].parameters == SHAPES[name][1]


@pytest.mark.parametrize("lora", [None, {}])
@pytest.mark.parametrize("name", ["Llama-3.2-1B", "Llama-2-7b"])
def test_the_shape_is_the_one_worked_out_by_hand(facts_of, name, lora):
    spec, facts = facts_of(name, lora=lora)
    others = {"download_bytes", "trains", "cpu_rates"}
    by_hand = llama_facts(name, spec)
    assert facts.shape.activations_per_token == pytest.approx(by_hand.shape.activations_per_token, rel=0.01)
    assert 1.5 < facts.shape.working / (by_hand.shape.activations_per_token + by_hand.shape.norms) < 2
    facts.shape.activations_per_token, facts.shape.working = by_hand.shape.activations_per_token, None
    assert facts.model_dump(exclude=others) == by_hand.model_dump(exclude=others)


def test_a_token_passes_only_its_own_experts_and_none_is_quantized(facts_of):
    shape = facts_of("Mixtral-8x7B")[1].shape
    assert shape.active == pytest.approx(12.9e9 - 32000 * 4096, rel=0.005)
    assert shape.quantizable == 32 * 4096 * (2 * 4096 + 2 * 1024)
    assert shape.activations_per_token == pytest.approx(2 * 4096 + 2 * 1024 + 2 * (3 * 14336 + 2 * 4096), rel=0.01)


def test_adapters_on_fused_experts_cost_a_copy_of_each_layer_that_is_not_recomputed(facts_of):
    spec, facts = facts_of("Mixtral-8x7B", lora={}, compute={"accelerator": "nvidia"})
    assert facts.shape.rebuilt == 8 * 4096 * 3 * 14336  # three maps an expert
    kept, recomputed = (
        device_memory(Task(spec, facts), Choice(Layout.of(3, spec.compute.devices), "none", 1, count))
        for count in (0, 32)
    )
    assert kept.activations - recomputed.activations > 31 * 2 * facts.shape.rebuilt


def test_a_hybrid_is_planned_by_what_its_layers_keep(facts_of):
    shape = facts_of("Qwen3.5-9B", training={"precision": "fp32"})[1].shape
    assert 4 * (shape.activations_per_token + shape.norms) == pytest.approx(489 * 1024, rel=0.02)  # as in a real run


def test_gpt_oss_fits_rows_of_32k_tokens_unless_its_attention_is_eager(facts_of):
    def needed(attention):
        compute = {"accelerator": "nvidia", "devicesPerNode": 8, "attention": attention}
        spec, facts = facts_of("gpt-oss-20b", lora={}, dataset={"maxLength": 32768}, compute=compute)
        return device_memory(Task(spec, facts), Choice(Layout.of(3, 8), "none", 1, 24)).total / GIB

    assert needed("auto") < 50 and needed("eager") > 500


RECIPES = {
    "codellama-70b-lora-s3": "CodeLlama-70b",
    "llama-1b-full-mlflow": "Llama-3.2-1B",
    "llama2-70b-lora-gaudi": "Llama-2-70b",
    "llama2-7b-lora-gaudi": "Llama-2-7b",
    "llama2-7b-lora-ytsaurus": "Llama-2-7b",
    "mistral-7b-full-gcs": "Mistral-7B",
    "qwen3.5-9b-lora": "Qwen3.5-9B",
    "gemma3-27b-qlora": "gemma-3-27b",
    "gpt-oss-20b-lora": "gpt-oss-20b",
    "qwen3-vl-8b-images-s3": "Qwen3-VL-8B",
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_fits_its_devices(facts_of, recipe):
    (body,) = read_documents(str(ROOT / f"examples/recipes/{recipe}.yaml"))
    spec, facts = facts_of(RECIPES[recipe], JobSpec.model_validate(body["spec"]))
    plan = make_plan(spec, facts, read_overrides(spec, None, facts.global_batch_size))
    assert (plan.hardware.source, plan.doubtful, plan.offload) == ("spec", False, "none")
    if recipe == "llama2-70b-lora-gaudi":
        assert plan.memory.weights == pytest.approx(32.88 * GIB, rel=0.05)


def test_finetune_plan_prints_json_even_for_a_job_that_does_not_fit(here):
    write_config(here / "70b", "Llama-2-70b")
    changes = {"model": {"uri": "./70b"}, "compute": {"accelerator": "nvidia", "deviceMemory": "80Gi"}}
    refused = start(here, "large", command=["plan", "-o", "json"], **changes)
    spot = {"accelerator": "nvidia", "deviceMemory": "2Gi", "nodes": 4, "minNodes": 1, "sequenceParallel": 2}
    shown = start(here, "small", command=["plan"], lora={}, compute=spot)
    output, log = refused.communicate()
    plan = json.loads(output)
    assert (refused.returncode, plan["fits"], plan["parameters"]) == (1, False, SHAPES["Llama-2-70b"][1])
    assert "./70b has no tokenizer" in log
    assert log.splitlines()[-1].startswith("DoesNotFit: The leanest plan holds")

    text, log = shown.communicate()
    assert shown.returncode == 0, log
    assert all(words in text for words in ("12 steps of 4 rows", "[RRRR....", "of 2.0 GiB", "Alternatives"))
    assert "minNodes allows, these fit: 2." in text
    assert not (here / "runs").exists()
