"""lora.from, modulesToSave and extraArgs, as far as prepare and the merge go. test_long_runs.py trains them."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from finetune_api.reasons import JobError
from finetune_api.spec.extra_args import check_extra_args
from finetune_api.status.reports import Result
from finetune_trainer.export.merging.merge import merge_adapter
from finetune_trainer.inputs.model_files import resolve_adapter
from finetune_trainer.models.adapters.lora import lora_config
from finetune_trainer.run.folder import RunFolder
from tests.support.run_folders import finish_without_training

FROM = {"from": {"uri": "./adapter"}}
IDS = torch.arange(5, 25)[None]


def save_adapter(here, config=None, base="model", folder="adapter"):
    model = AutoModelForCausalLM.from_pretrained(here / base)
    tuned = get_peft_model(model, config(model) if config else LoraConfig(r=4, target_modules=["q_proj"]))
    for weight in tuned.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.1)
    tuned.save_pretrained(here / folder, save_embedding_layers=False)
    return tuned.eval()


def assert_merges(here, job, tuned):
    record = RunFolder(job).prepared_record()
    list(merge_adapter(job, record, Result(steps=1, train_loss=1), here / "adapter", here / "merged"))
    merged = AutoModelForCausalLM.from_pretrained(here / "merged")
    assert torch.allclose(merged(IDS).logits, tuned(IDS).logits, atol=1e-4)


@pytest.mark.parametrize(
    ("base", "lora"),
    [
        ("model", {"modulesToSave": ["lm_head"]}),
        ("base", {"modulesToSave": ["lm_head", "input_layernorm"]}),
        ("model", {"extraArgs": {"use_dora": True}}),
        ("model", {"extraArgs": {"use_rslora": True, "layers_to_transform": [1]}, "targetModules": ["q_proj"]}),
        ("model", {"extraArgs": {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {"v_proj": 1}}}),
    ],
)
def test_each_kind_of_adapter_merges_to_its_own_logits(prepare, job_file, here, base, lora):
    changes = {"model": {"uri": f"./{base}"}, "lora": lora}
    prepare(**changes)
    job = job_file(**changes)
    tuned = save_adapter(here, lambda model: lora_config(job.spec.lora, model, train_embeddings=False), base)
    assert_merges(here, job, tuned)


def test_an_adapter_from_elsewhere_that_unties_the_embeddings_merges_too(prepare, job_file, here):
    tuned = save_adapter(here, lambda _: LoraConfig(target_modules=["q_proj"], modules_to_save=["lm_head"]))
    prepare(lora=FROM)
    assert_merges(here, job_file(lora=FROM), tuned)


def test_the_run_keeps_the_adapter_and_its_tokenizer_and_notices_a_change(prepare, job_file, here):
    save_adapter(here)
    tokenizer = AutoTokenizer.from_pretrained(here / "model")
    tokenizer.chat_template = tokenizer.chat_template.replace("{{ bos_token }}", "{{ bos_token }}red")
    tokenizer.save_pretrained(here / "adapter")
    lora = FROM | {"r": 4, "targetModules": ["q_proj"]}
    assert prepare(lora=lora).facts.trainable_parameters == 2 * 4 * (32 + 32)
    kept, weights = here / "runs/run/prepared", "adapter/adapter_model.safetensors"
    assert (kept / weights).read_bytes() == (here / weights).read_bytes()
    assert AutoTokenizer.from_pretrained(kept / "tokenizer").chat_template == tokenizer.chat_template

    finish_without_training(RunFolder(job_file(lora=lora)))
    assert prepare(lora=lora).changed_inputs == []
    save_adapter(here)
    assert prepare(lora=lora).changed_inputs == ["adapter"]


def test_a_job_may_repeat_the_settings_that_its_adapter_was_made_with(prepare, job_file, here):
    lora = {"r": 8, "alpha": 8, "targetModules": ["v_proj", "q_proj"], "modulesToSave": ["lm_head"]}
    save_adapter(here, lambda model: lora_config(job_file(lora=lora).spec.lora, model, train_embeddings=False))
    assert prepare(lora=lora | FROM).facts.shape.trains_embeddings


def test_another_jobs_adapter_is_found_beside_its_merged_model(job_file, here):
    save_adapter(here, folder="sft/adapter")
    job = job_file(lora={"from": {"uri": "job://sft"}}).model_copy(update={"results": {"job://sft": "./sft/model"}})
    assert resolve_adapter(job).uri == "./sft/adapter"
    shutil.rmtree(here / "sft/adapter")
    with pytest.raises(JobError, match=r"job://sft left no adapter.*name it in model\.uri"):
        resolve_adapter(job)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"lora": {"from": {"uri": "./adaptor"}}}, "lora.from.uri: ./adaptor is no folder. Did you mean adapter?"),
        ({"lora": {"from": {"uri": "./model"}}}, "has no adapter_config.json"),
        ({"lora": FROM | {"r": 8}}, "lora.r is 8, but the adapter in lora.from has 4"),
        ({"lora": FROM | {"extraArgs": {"use_dora": True}}}, "lora.extraArgs.use_dora is true, but"),
        ({"lora": FROM, "tokenizer": {"addTokens": ["<tool>"]}}, "tokenizer adds <tool>"),
        ({"lora": {"modulesToSave": ["lm_haed"]}}, "lm_haed is no module of this model. Did you mean lm_head?"),
        ({"lora": {"extraArgs": {"use_doar": True}}}, "no field of PEFT's LoraConfig. Did you mean use_dora?"),
        ({"lora": {"extraArgs": {"use_dora": "yes"}}}, 'lora.extraArgs.use_dora is "yes"'),
        ({"lora": {"extraArgs": {"use_dora": True, "lora_bias": True}}}, "PEFT cannot put this adapter"),
    ],
)
def test_prepare_refuses_an_adapter_that_cannot_work(prepare, here, changes, words):
    save_adapter(here)
    with pytest.raises(JobError) as refusal:
        prepare(**changes)
    assert words in refusal.value.message


def test_an_adapter_for_another_model_is_refused(prepare, here):
    save_adapter(here)
    config = here / "model/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 3}))
    with pytest.raises(JobError, match=r"does not fit model\.uri: its .*layers\.2.* is absent"):
        prepare(lora=FROM)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [({"lora_alpha": 4}, "set lora.alpha instead"), ({"init_lora_weights": "pissa"}, "leave the base model as it is")],
)
def test_extra_arguments_that_cannot_work_are_refused_offline(job_file, arguments, words):
    with pytest.raises(JobError, match=words):
        check_extra_args(job_file(lora={"extraArgs": arguments}).spec)
