"""Which class a model is loaded as, which of its parts train, and what prepare's trial step refuses."""

import json
import math

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from finetune_api.reasons import JobError
from finetune_trainer.models.adapters.lora import lora_config
from finetune_trainer.models.loading.classes import own_class
from finetune_trainer.prepare.step_trial import try_step
from finetune_trainer.run.folder import RunFolder
from tests.support.families import FAMILIES
from tests.support.forked_ranks import outcome_of
from tests.support.preferences import DPO, write_inputs
from tests.support.published_shapes import write_config
from tests.support.tiny_model import load_weights

FAMILY = {"model": {"uri": "./family"}}
ATTENTION = "q_proj, k_proj, v_proj, o_proj"


def refusal(prepare, **changes):
    with pytest.raises(JobError) as caught:
        prepare(**changes)
    return caught.value.message


@pytest.mark.parametrize(
    ("model_type", "fields", "takes_images"),
    [
        ("llama", {}, False),
        ("qwen3_5", {}, True),
        ("qwen3_5", {"architectures": ["Qwen3_5ForCausalLM"]}, False),
        ("qwen3_5", {"auto_map": {"AutoModelForCausalLM": "code.Model"}}, False),
        ("qwen3_5_text", {}, False),
        ("mistral3", {}, True),
    ],
)
def test_a_model_s_class_is_the_one_that_its_files_were_saved_from(model_type, fields, takes_images):
    assert (own_class(AutoConfig.for_model(model_type, **fields)) == "AutoModelForImageTextToText") == takes_images


@pytest.mark.parametrize(
    ("name", "lora", "trains"),
    [
        ("Llama 3", None, "Every weight."),
        ("Qwen3.5", None, "Every weight of the language model. Frozen: visual."),
        ("gpt-oss", {}, f"Adapters on {ATTENTION}. Frozen: experts."),
        ("gpt-oss", {"targetModules": ["q_proj", "experts"]}, "Adapters on q_proj, experts."),
        ("Mixtral", {}, f"Adapters on {ATTENTION}, experts."),
        ("Nemotron-H", {}, f"Adapters on in_proj, {ATTENTION}, up_proj, down_proj."),
        (
            "Gemma 3",
            {"targetModules": ["q_proj", "fc1"]},
            "Adapters on q_proj. Frozen: vision_tower, multi_modal_projector.",
        ),
        (
            "Gemma 3",
            {"targetModules": ["q_proj", "v_proj"], "extraArgs": {"exclude_modules": ["v_proj"]}},
            "Adapters on q_proj. Frozen: vision_tower, multi_modal_projector.",
        ),
    ],
)
def test_the_facts_say_what_trains(prepare, here, name, lora, trains):
    FAMILIES[name].build(here / "family")
    assert prepare(**FAMILY, lora=lora).facts.trains == trains


@pytest.mark.parametrize("target", ["fc1", "experts"])
def test_a_target_that_the_language_model_lacks_is_refused(prepare, here, target):
    FAMILIES["Gemma 3"].build(here / "family")
    message = refusal(prepare, **FAMILY, lora={"targetModules": [target]})
    assert f"lora.targetModules: {target} is no layer of this language model" in message


def test_a_dense_model_gets_the_adapter_that_peft_would_give_it(here, job_file):
    def first_weights(language_model_only):
        model, lora = AutoModelForCausalLM.from_pretrained(here / "model"), job_file(lora={}).spec.lora
        config = lora_config(lora, model, train_embeddings=False, language_model_only=language_model_only)
        torch.manual_seed(0)
        return get_peft_model(model, config).state_dict()

    torch.testing.assert_close(first_weights(True), first_weights(False), atol=0, rtol=0)


def test_a_run_that_the_first_release_prepared_keeps_its_class_and_its_targets(ranks, here, job_file):
    FAMILIES["Qwen3.5"].build(here / "family")

    def as_released():
        record = json.loads((path := here / "runs/run/run.json").read_text())
        del record["autoClass"], record["trainsLanguageModelOnly"]
        path.write_text(json.dumps(record))

    job = job_file(**FAMILY, lora={}, training={"maxSteps": 1, "globalBatchSize": 2})
    assert outcome_of(ranks(job, as_released)).kind == "Succeeded"
    assert all(name.startswith("base_model.model.model.layers.") for name in load_weights(here / "runs/run/adapter"))


def test_an_adapter_of_the_text_model_alone_goes_on_with_a_warning(prepare, job_file, here):
    text_model = AutoModelForCausalLM.from_pretrained(FAMILIES["Qwen3.5"].build(here / "family"))
    get_peft_model(text_model, LoraConfig(target_modules=["q_proj"])).save_pretrained(here / "adapter")
    changes = FAMILY | {"lora": {"from": {"uri": "./adapter"}}}
    assert "for the text model alone" in prepare(**changes).facts.needs_merging
    assert RunFolder(job_file(**changes)).prepared_record().auto_class == "AutoModelForCausalLM"


def test_a_pad_token_with_no_embedding_gives_way_to_the_end_token(prepare, here):
    tokenizer = AutoTokenizer.from_pretrained(here / "model")
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    tokenizer.save_pretrained(here / "model")
    prepare()
    assert AutoTokenizer.from_pretrained(here / "runs/run/prepared/tokenizer").pad_token == tokenizer.eos_token


def test_a_template_that_only_the_processor_has_is_used(prepare, here):
    template = (here / "model/chat_template.jinja").read_text()
    (here / "model/chat_template.jinja").unlink()
    (here / "model/chat_template.json").write_text(json.dumps({"chat_template": template}))
    prepare()
    assert AutoTokenizer.from_pretrained(here / "runs/run/prepared/tokenizer").chat_template == template


def test_packing_is_refused_for_a_model_whose_rows_would_run_together(prepare, here):
    FAMILIES["Qwen3.5"].build(here / "family")
    message = refusal(prepare, **FAMILY, dataset={"packing": "whole"})
    assert message.startswith("dataset.packing is whole, but ./family cannot keep packed rows apart")


def test_an_encoder_is_refused(job_file):
    with pytest.raises(JobError, match="each token sees those after it"):
        try_step(job_file().spec, AutoConfig.for_model("bert", num_hidden_layers=1), "AutoModelForCausalLM", None)


def test_a_model_whose_logits_trl_would_get_wrong_learns_from_its_own_or_is_refused(ranks, prepare, job_file, here):
    sizes = {"hidden_size": 32, "lru_width": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = AutoConfig.for_model("recurrent_gemma", vocab_size=340, num_hidden_layers=3, logits_soft_cap=0.1, **sizes)
    AutoModelForCausalLM.from_config(config).save_pretrained(here / "model")
    training = {"maxSteps": 30, "globalBatchSize": 2, "learningRate": 0.03}
    job = job_file(training=training | {"precision": "fp32"}, compute={"accelerator": "nvidia"})
    loss = outcome_of(ranks(job)).result.train_loss
    assert not job.plan.whole_logits
    assert loss == pytest.approx(math.log(340), abs=0.2), "capped logits can say next to nothing"

    write_inputs(here)
    assert "TRL's loss leaves out" in refusal(prepare, output={"uri": "./others"}, **DPO)


@pytest.mark.models
@pytest.mark.parametrize("name", ["Llama-2-70b", "Mixtral-8x7B"])
def test_a_model_of_full_size_is_shrunk_and_tried(job_file, here, name):
    config = AutoConfig.from_pretrained(write_config(here / name, name))
    assert try_step(job_file(lora={}).spec, config, own_class(config), None) is not None
