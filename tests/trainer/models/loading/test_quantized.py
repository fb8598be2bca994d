"""Checkpoints that are stored quantized train, and merge into plain weights. Those that cannot are refused."""

import json
from dataclasses import replace

import pytest
import torch
from peft import PeftModel
from transformers import AutoConfig, AutoModelForCausalLM, FineGrainedFP8Config, Mxfp4Config

from finetune_api.reasons import JobError
from finetune_trainer.export.merging.merge import merge_adapter
from finetune_trainer.models.loading.stored_quantization import dequantized
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.progress import read_metrics
from finetune_trainer.runtime.files import read_json
from tests.support.families import FAMILIES
from tests.support.forked_ranks import outcome_of, prepare_and_plan
from tests.support.quantized import store_as_fp8, store_as_mxfp4, store_by_bitsandbytes
from tests.support.run_folders import cut_back_to

IDS = torch.arange(5, 25)[None]
RUN = {
    "model": {"uri": "./family"},
    "training": {"globalBatchSize": 2, "maxSteps": 4, "learningRate": 0.01},
    "checkpoints": {"everySteps": 2, "keep": 9},
    "reporting": {"everySteps": 1},
}
ZERO_3 = {"compute": {"devicesPerNode": 2}, "deepspeed": {"stage": 3}}
GPT_OSS = replace(FAMILIES["gpt-oss"], text=FAMILIES["gpt-oss"].text | {"intermediate_size": 64})
WIDE_LLAMA = replace(FAMILIES["Llama 3"], text={"hidden_size": 64, "intermediate_size": 64, "head_dim": 32})
DEQUANTIZED = {
    "mxfp4": (GPT_OSS, store_as_mxfp4, Mxfp4Config(dequantize=True)),
    "fp8": (FAMILIES["DeepSeek-V3"], store_as_fp8, FineGrainedFP8Config(dequantize=True)),
}


@pytest.fixture
def train(ranks, job_file):
    def run(name="run", resumed_from=None, **changes):
        job = job_file(pod=f"{name}-{resumed_from}", **RUN | changes).model_copy(update={"run_name": name})
        if resumed_from:
            cut_back_to(RunFolder(job), resumed_from)
        channel = ranks(job)
        assert outcome_of(channel).kind == "Succeeded", "".join(log.read_text() for log in channel.folder.glob("*.log"))
        return job, [line.loss for line in read_metrics(RunFolder(job)) if line.step]

    return run


def logits(model):
    with torch.no_grad():
        return model.float().eval()(input_ids=IDS).logits


def merged(job, here):
    folder = RunFolder(job)
    list(merge_adapter(job, folder.prepared_record(), folder.result(), folder.local / "adapter", here / "merged"))
    assert "quantization_config" not in read_json(here / "merged/config.json")
    return AutoModelForCausalLM.from_pretrained(here / "merged")


@pytest.mark.parametrize("kind", ["mxfp4", pytest.param("fp8", marks=pytest.mark.models)])
def test_it_trains_as_the_model_that_transformers_dequantizes_it_to(train, here, kind):
    family, store, settings = DEQUANTIZED[kind]
    store(family.build(here / "family"))
    plain = AutoModelForCausalLM.from_pretrained("family", quantization_config=settings, dtype=torch.float32)
    plain.save_pretrained(family.build(here / "plain"))
    lora = {"targetModules": ["all-linear", "experts"]}
    job, losses = train(lora=lora)
    assert RunFolder(job).prepared_record().facts.stored_as == kind
    assert losses == pytest.approx(train("plain", lora=lora, model={"uri": "./plain"})[1], abs=1e-4)
    adapted = PeftModel.from_pretrained(plain, here / "runs/run/adapter")
    assert torch.allclose(logits(merged(job, here)), logits(adapted), atol=1e-3)


@pytest.mark.models
@pytest.mark.parametrize("kind", DEQUANTIZED)
def test_it_is_tuned_in_full_and_split_by_zero_3(train, here, kind):
    family, store, _ = DEQUANTIZED[kind]
    store(family.build(here / "family"))
    training = RUN["training"] | {"extraArgs": {"router_aux_loss_coef": 0.0}}
    assert train(training=training, **ZERO_3)[1] == pytest.approx(train("whole", training=training)[1], abs=1e-3)
    assert "quantization_config" not in read_json(here / "runs/run/model/config.json")
    split, whole = (AutoModelForCausalLM.from_pretrained(here / f"runs/{name}/model") for name in ("run", "whole"))
    assert torch.allclose(logits(split), logits(whole), atol=0.05)


def test_a_last_block_that_is_not_whole_has_its_own_scale():
    config = AutoConfig.for_model("llama", quantization_config={"quant_method": "fp8", "weight_block_size": [4, 4]})
    stored = {"w": torch.ones(6, 4).to(torch.float8_e4m3fn), "w_scale_inv": torch.tensor([[2.0], [3.0]])}
    ((_, weight),) = dequantized(config, stored, stored.items(), torch.float32)
    assert weight[:, 0].tolist() == [2, 2, 2, 2, 3, 3]
    with pytest.raises(JobError, match="w is stored in an unknown form of fp8"):
        list(dequantized(config, ["w"], stored.items(), torch.float32))


@pytest.mark.parametrize("bits", ["4bit", pytest.param("8bit", marks=pytest.mark.models)])
def test_bitsandbytes_weights_train_as_qlora_and_merge_into_plain_ones(train, job_file, here, bits):
    store_by_bitsandbytes(WIDE_LLAMA.build(here / "family"), bits)
    with pytest.raises(JobError, match=f"holds bitsandbytes' {bits} weights, which cannot train. Add `lora"):
        prepare_and_plan(job_file(**RUN))
    job, losses = train(lora={})
    assert losses[-1] < losses[0]
    plain = AutoModelForCausalLM.from_pretrained("family", device_map={"": "cpu"}).dequantize()
    adapted = PeftModel.from_pretrained(plain, here / "runs/run/adapter")
    assert torch.allclose(logits(merged(job, here)), logits(adapted), atol=1e-2)
    if bits == "4bit":
        assert train("split", lora={}, **ZERO_3)[1] == pytest.approx(losses, abs=2e-3)
    else:
        with pytest.raises(JobError, match="which ZeRO-3 cannot split"):
            prepare_and_plan(job_file(lora={}, **RUN, **ZERO_3).model_copy(update={"run_name": "split"}))


@pytest.mark.models
def test_qlora_has_the_same_losses_under_zero_3_and_after_a_resume(train, here):
    WIDE_LLAMA.build(here / "family")
    qlora = {"lora": {}, "model": {"uri": "./family", "quantization": "4bit"}}
    _, whole = train("whole", **qlora)
    assert train("whole", 2, **qlora, **ZERO_3)[1] == pytest.approx(whole, abs=1e-3)
    _, split = train(**qlora, **ZERO_3)
    assert split[0] == pytest.approx(whole[0], abs=1e-3)
    job, again = train("run", 2, **qlora, **ZERO_3)
    assert again == pytest.approx(split, abs=1e-4)
    assert not torch.allclose(logits(merged(job, here)), logits(AutoModelForCausalLM.from_pretrained("family")))


def test_another_method_is_refused_by_its_name(prepare, here):
    config = read_json(here / "model/config.json") | {"quantization_config": {"quant_method": "awq", "bits": 4}}
    (here / "model/config.json").write_text(json.dumps(config))
    with pytest.raises(JobError, match="is stored quantized by awq, and only mxfp4, fp8 and bitsandbytes"):
        prepare(lora={})


def test_4bit_warns_that_experts_stay_whole(prepare, here):
    FAMILIES["Mixtral"].build(here / "family")
    warnings = prepare(model={"uri": "./family", "quantization": "4bit"}, lora={}).warnings
    (message,) = (each.message for each in warnings if each.reason == "ExpertsNotQuantized")
    assert "shrinks only 9% of the weights" in message
