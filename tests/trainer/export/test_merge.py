"""A merged model answers as its adapter does."""

import itertools

import pytest
import torch
from peft import get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from finetune_api.status.reports import Result
from finetune_trainer.export.merging import merge
from finetune_trainer.models.adapters.lora import lora_config
from finetune_trainer.models.loading.model import grow_embeddings
from finetune_trainer.run.folder import RunFolder

IDS = torch.arange(5, 25)[None]


def logits(model):
    with torch.no_grad():
        return model.eval()(IDS).logits


def other_architecture(here, kind, **shape):
    config = AutoConfig.for_model(kind, vocab_size=340, bos_token_id=0, eos_token_id=1, **shape)
    AutoModelForCausalLM.from_config(config).save_pretrained(here / "model")


CASES = ["plain", "added tokens", "embedding adapter", "tied embedding adapter", "gpt2"]
BY_LAYER = {"use_dora": True, "rank_pattern": {"q_proj": 4}, "bias": "all"}


@pytest.mark.parametrize(("case", "extra"), [("experts", {}), *itertools.product(CASES, [{}, BY_LAYER])], ids=str)
def test_the_merged_model_gives_the_adapters_logits(prepare, job_file, here, monkeypatch, case, extra):
    changes = {"lora": {"targetModules": ["embed_tokens", "q_proj"]} if "embedding" in case else {}}
    changes["lora"]["extraArgs"] = extra
    if case == "added tokens":
        changes["tokenizer"] = {"addTokens": ["<tool>"]}
    elif case == "embedding adapter":
        changes["model"] = {"uri": "./base"}
    elif case == "gpt2":
        other_architecture(here, "gpt2", n_embd=32, n_layer=2, n_head=2)
    elif case == "experts":
        other_architecture(
            here, "mixtral", hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_local_experts=2
        )
    prepare(**changes)
    job = job_file(**changes)
    record = RunFolder(job).prepared_record()
    model = AutoModelForCausalLM.from_pretrained(job.spec.model.uri)
    if added := record.tokenizer.added_ids:
        grow_embeddings(model, added)
    tuned = get_peft_model(model, lora_config(job.spec.lora, model, train_embeddings=bool(added)))
    for weight in tuned.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.1)
    tuned.save_pretrained(here / "adapter", save_embedding_layers=False)

    monkeypatch.setattr(merge, "SHARD_BYTES", 50_000)
    files = list(merge.merge_adapter(job, record, Result(steps=1, train_loss=1), here / "adapter", here / "merged"))
    assert sorted(files) == sorted((here / "merged").iterdir())
    assert torch.allclose(logits(AutoModelForCausalLM.from_pretrained(here / "merged")), logits(tuned), atol=1e-4)
    assert (here / "merged/model.safetensors.index.json").exists(), "shard by shard"
