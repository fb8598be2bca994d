"""An adapter is delivered in a form that servers read alike, and is also merged if it has none."""

import itertools
import json
import os
import shlex
import shutil
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from peft import PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from finetune_api.status.reports import Result
from finetune_trainer.evaluation.models import RunModel
from finetune_trainer.export.adapter_form import make_plain
from finetune_trainer.export.base_files import base_model_name
from finetune_trainer.export.folder import ServingFiles
from finetune_trainer.export.merging import merge
from finetune_trainer.generation.prompting import Prompter
from finetune_trainer.models.adapters.lora import lora_config
from finetune_trainer.models.loading.classes import AUTO_CLASSES
from finetune_trainer.publishing import merged_model
from finetune_trainer.publishing.publication import Publication
from finetune_trainer.run.deliveries import note_delivery
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.records import ModelRecord
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.runtime.files import read_json
from tests.support.families import FAMILIES
from tests.support.local_runs import finish, start
from tests.support.tiny_model import build_tokenizer

IDS = torch.arange(5, 25)[None]
DORA = {"extraArgs": {"use_dora": True}}


def logits(model):
    with torch.no_grad():
        return model.eval()(input_ids=IDS).logits


@pytest.fixture
def delivered(prepare, job_file):
    """A finished run whose adapter has random weights, with the model that holds those."""

    def build(spread=0.05, **changes):
        prepare(**changes)
        folder = RunFolder(job := job_file(**changes))
        record, result, target = folder.prepared_record(), Result(steps=1, train_loss=1), folder.local / "adapter"
        model = AUTO_CLASSES[record.auto_class].from_pretrained(job.spec.model.uri)
        tuned = get_peft_model(model, lora_config(job.spec.lora, model, train_embeddings=False))
        for name, weight in tuned.named_parameters():
            if "lora_A" in name or "lora_B" in name:
                torch.nn.init.normal_(weight, std=spread)
        tuned.save_pretrained(target, save_embedding_layers=False)
        make_plain(target)
        ServingFiles.of_run(job, record, folder.prepared).write_for_adapter(target, result)
        note_delivery(folder, "adapter")
        folder.write_result(result)
        return folder, tuned

    return build


def publish(folder):
    Path("job.json").write_text(json.dumps(folder.job.to_json()))
    return Publication(AgentChannel(Path.cwd(), Path.cwd(), os.getpid())).complete()


def as_a_server_reads_it(adapter):
    """vLLM and llama.cpp add alpha / r times B A, and read no other setting."""
    model, config = AutoModelForCausalLM.from_pretrained("model"), read_json(adapter / "adapter_config.json")
    tensors = load_file(adapter / "adapter_model.safetensors")
    for name, down in tensors.items():
        if ".lora_A." in name:
            assert len(down) == config["r"]
            weight = model.get_parameter(name.removeprefix("base_model.model.").replace(".lora_A", ""))
            weight.data += config["lora_alpha"] / config["r"] * tensors[name.replace("_A", "_B")] @ down
    return model


PATTERNS = {"rank_pattern": {"q_proj": 24, "v_proj": 4}, "alpha_pattern": {"layers.1.mlp.up_proj": 100}}


@pytest.mark.parametrize("extra", [{"use_rslora": True}, PATTERNS, {"use_rslora": True} | PATTERNS], ids=str)
def test_other_scales_and_ranks_are_delivered_as_one_plain_alpha(delivered, prepare, extra):
    folder, tuned = delivered(lora={"extraArgs": extra})
    adapter = folder.local / "adapter"
    assert folder.prepared_record().facts.needs_merging is None
    assert torch.allclose(logits(as_a_server_reads_it(adapter)), logits(tuned), atol=1e-4)
    by_peft = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained("model"), adapter)
    assert torch.allclose(logits(by_peft), logits(tuned), atol=1e-4)
    again = {"from": {"uri": str(adapter)}, "r": 16, "alpha": 32, "extraArgs": extra}
    assert prepare(lora=again, output={"uri": "./further"}).kind == "Prepared"


def test_the_card_has_the_flags_that_vllm_needs(delivered, here):
    folder, _ = delivered(lora={"r": 24})
    command = (folder.local / "adapter/README.md").read_text().partition("```sh\n")[2].partition("\n```")[0]
    words = shlex.split(command.replace("\\\n", ""))
    after = dict(itertools.pairwise(words))
    assert (after["serve"], after["--max-lora-rank"]) == (str(here / "model"), "32")
    assert after["--tokenizer"] == after["--generation-config"] == "."
    assert json.loads(after["--override-generation-config"]) == {"temperature": 0}
    assert not publish(folder).result.also_merged and not (folder.local / "model").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"lora": DORA}, "DoRA"),
        ({"lora": {"modulesToSave": ["norm"]}}, "whole layers"),
        ({"lora": {}, "tokenizer": {"addTokens": ["<tool>"]}}, "whole layers"),
        ({"lora": {"extraArgs": {"bias": "all"}}}, "biases"),
        ({"lora": {"targetModules": ["q_proj", "embed_tokens"]}}, "embeddings"),
        ({"lora": {"r": 600}}, "rank above 512"),
        ({"lora": {}, "model": {"quantization": "4bit"}}, "quantizes"),
        ({"lora": {}, "model": {"uri": "./experts"}}, "experts"),
    ],
)
def test_prepare_knows_which_adapters_servers_cannot_take(prepare, here, changes, cause):
    FAMILIES["Qwen3 MoE"].build(here / "experts")
    assert cause in prepare(**changes).facts.needs_merging


def test_such_an_adapter_is_also_merged_once_and_stays_the_result(delivered):
    folder, tuned = delivered(lora=DORA)
    outcome = publish(folder)
    assert outcome.result.uri.endswith("/adapter") and outcome.result.also_merged and not outcome.warnings
    assert torch.allclose(
        logits(AutoModelForCausalLM.from_pretrained(folder.local / "model")), logits(tuned), atol=1e-4
    )
    card = (folder.local / "adapter/README.md").read_text()
    assert "This adapter uses DoRA" in card and "--enable-lora" not in card
    (folder.local / "model/mark").touch()
    assert publish(folder).result.also_merged and (folder.local / "model/mark").exists()


def test_with_no_room_it_is_not_merged_and_the_job_says_so(delivered, monkeypatch):
    folder, _ = delivered(lora=DORA)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=2**30, free=1000))
    outcome = publish(folder)
    assert (outcome.kind, outcome.result.also_merged) == ("Succeeded", None)
    assert [each.reason for each in outcome.warnings] == ["AdapterNotMerged"]
    assert not (folder.local / "model").exists()


def test_a_merge_that_was_killed_or_fills_the_disk_leaves_nothing(delivered, monkeypatch):
    folder, _ = delivered(lora={}, output={"merge": True})
    (folder.local / ".staging-merged-of-a-killed-pod").mkdir()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(merge, "save_file", lambda *_, **__: Path("/dev/full").write_text("weights"))
        publish(folder)
    assert not list(folder.local.glob(".staging-*"))
    assert publish(folder).result.uri.endswith("/model")


def test_a_merge_whose_files_another_pod_swept_is_not_put_in_place(delivered):
    folder, _ = delivered(lora={})

    def sweep_the_weights():
        for path in folder.local.glob(".staging-*/*.safetensors"):
            path.unlink()

    with pytest.raises(Exception, match="another job merges"):
        merged_model.store_merged(folder, folder.prepared_record(), folder.result(), sweep_the_weights)
    assert not (folder.local / "model").exists()


@pytest.mark.parametrize(
    ("bits", "lora", "family"),
    [("4bit", {}, None), ("8bit", {}, None), ("4bit", DORA, None), ("4bit", {}, "Qwen3 MoE"), ("4bit", {}, "Gemma 3")],
    ids=str,
)
def test_a_merged_qlora_model_answers_as_the_adapter_that_was_scored(delivered, here, bits, lora, family):
    uri = str(FAMILIES[family].build(here / "family")) if family else "./model"
    folder, unquantized = delivered(lora=lora, model={"uri": uri, "quantization": bits}, output={"merge": True})

    def as_it_is_scored():
        return logits(
            RunModel.fetch(folder, folder.prepared_record(), folder.job.spec).load(
                torch.float32, "cpu", lambda _: nullcontext()
            )
        )

    scored = as_it_is_scored()
    publish(folder)
    assert (as_it_is_scored() - scored).abs().max() < 0.02 * (logits(unquantized) - scored).abs().max()
    assert f"as they were quantized to {bits}" in (folder.local / "model/README.md").read_text()


@pytest.mark.parametrize("lora", [{}, DORA], ids=["by tensor", "by layer"])
def test_changes_too_small_for_16_bits_survive_the_merge_on_average(delivered, lora):
    AutoModelForCausalLM.from_pretrained("model", dtype=torch.bfloat16).save_pretrained("model")
    folder, _ = delivered(spread=0.002, lora=lora, training={"precision": "bf16"}, output={"merge": True})
    publish(folder)

    def weights(model):
        return torch.cat([each.detach().flatten().float() for name, each in model.named_parameters() if "proj" in name])

    start = weights(base := AutoModelForCausalLM.from_pretrained("model", dtype=torch.float32))
    exact = weights(PeftModel.from_pretrained(base, folder.local / "adapter").merge_and_unload())
    assert (whole := AutoModelForCausalLM.from_pretrained(folder.local / "model")).dtype == torch.bfloat16

    def share_kept(merged):
        return (merged - start) @ (exact - start) / (exact - start).square().sum()

    assert share_kept(weights(whole)) == pytest.approx(1, abs=0.1)
    assert share_kept(exact.bfloat16().float()) < 0.85, "the nearest value loses that much"


def test_the_cards_code_loads_a_qlora_adapter_as_it_was_scored(delivered):
    folder, _ = delivered(lora={}, model={"quantization": "4bit"})
    code = (folder.local / "adapter/README.md").read_text().partition("```python\n")[2].partition("```")[0]
    names = {}
    exec(code.replace("path/to/the/base", "model").replace("path/to/this/folder", "runs/run/adapter"), names)
    for module in names["tuned"].modules():
        module.support_avx512bf16_for_cpu = False  # so that it computes in fp32 on any CPU
    scored = RunModel.fetch(folder, folder.prepared_record(), folder.job.spec).load(
        torch.float32, "cpu", lambda _: nullcontext()
    )
    assert torch.allclose(logits(names["tuned"]), logits(scored), atol=1e-4)


def test_the_cards_code_stops_an_adapter_at_its_own_end_tokens(delivered):
    folder, _ = delivered(lora={})
    settings = folder.local / "adapter/generation_config.json"
    settings.write_text(json.dumps(read_json(settings) | {"eos_token_id": list(range(340))}))  # any token ends it
    code = (folder.local / "adapter/README.md").read_text().partition("```python\n")[2].partition("```")[0]
    exec(code.replace("path/to/this/folder", "runs/run/adapter"), names := {})
    assert names["tuned"].generate(input_ids=torch.tensor([[5, 6]]), max_new_tokens=9).shape == (1, 3)


@pytest.mark.long
def test_finetune_run_merges_it_though_the_manifest_publishes_nothing(here):
    changes = {"model": {"uri": "pvc://models/model"}, "lora": DORA}
    finish(start(here, "dora", ("run", "-o", "json", "--claim", f"models={here}"), **changes))
    assert read_json(here / "runs/dora/result.json")["alsoMerged"] and (here / "runs/dora/model/config.json").exists()
    assert read_json(here / "runs/dora/adapter/adapter_config.json")["base_model_name_or_path"] == str(here / "model")


def test_a_base_on_a_claim_is_named_by_the_folder_that_outlasts_the_job(job_file, here):
    (here / "claims").mkdir()
    (here / "claims/linked").symlink_to(here)
    job = job_file().model_copy(update={"claims_dir": str(here / "claims")})
    names = [
        base_model_name(job, ModelRecord(uri=f"pvc://{claim}/model", fingerprint="", files={}))
        for claim in ("linked", "mounted")
    ]
    assert names == [str(here / "model"), str(here / "claims/mounted/model")]


def test_a_plain_prompt_that_has_its_begin_token_gets_no_second(delivered):
    folder, _ = delivered(lora={}, dataset={"template": "plain"})
    files = ServingFiles.of_run(folder.job, folder.prepared_record(), folder.prepared)
    bare, begun = (
        Prompter(files.tokenizer, folder.job.spec.dataset, files.prompting).tokenize([prompt])
        for prompt in ("say red", "<|begin|>say red")
    )
    assert bare == begun == build_tokenizer().encode("say red")[: len(bare)]


def test_control_characters_of_a_system_prompt_are_spelled_out_on_the_card(delivered):
    system = "Be \x1b[31mbrief\x1b]0;title\x07 \u202eand kind"
    folder, _ = delivered(lora={}, dataset={"systemPrompt": system})
    card = (folder.local / "adapter/README.md").read_text()
    assert not {"\x1b", "\x07", "\u202e"} & set(card)
    assert json.loads(card.partition("```json\n")[2].partition("\n```")[0]) == system
