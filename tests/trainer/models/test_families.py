"""Each family of models trains, resumes, merges, and loads as its own class. `make models` runs them all."""

import itertools
import json
import os

import pytest
import torch
from peft import PeftModel
from transformers import AutoTokenizer

from finetune_trainer.export.merging.merge import merge_adapter
from finetune_trainer.prepare.__main__ import survey
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.progress import read_metrics
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.runtime.files import read_json
from tests.support.evaluating import complete, job_named, rows_of
from tests.support.families import FAMILIES, PROCESSOR_FILE
from tests.support.forked_ranks import outcome_of
from tests.support.run_folders import cut_back_to
from tests.support.tiny_model import load_weights

IDS = torch.arange(5, 25)[None]
RUN = {
    "model": {"uri": "./family"},
    "training": {"globalBatchSize": 2, "maxSteps": 4, "learningRate": 0.01, "weightDecay": 0.1},
    "checkpoints": {"everySteps": 2, "keep": 9},
    "reporting": {"everySteps": 1},
}
ZERO_3 = {"compute": {"devicesPerNode": 2}, "deepspeed": {"stage": 3}}
IN_EVERY_RUN = {"Qwen3.5"}
EVERY_FAMILY = [pytest.param(name, marks=() if name in IN_EVERY_RUN else pytest.mark.models) for name in FAMILIES]


@pytest.fixture
def tune(ranks, here, job_file, preview):
    """Shows, plans and trains a run, then its second half again from the checkpoint. Returns its job and folder."""
    pods = itertools.count()

    def run(family, **changes):
        family.build(here / "family")
        assert all(each.trained for each in preview(**RUN, **changes).examples)
        surveyed = survey(AgentChannel(here, here, os.getpid())).facts
        losses = []
        for resumed_from in (None, 2):
            job = job_file(pod=f"pod-{next(pods)}", **RUN, **changes)
            folder = RunFolder(job)
            if resumed_from:
                cut_back_to(folder, resumed_from)
            channel = ranks(job)
            log = "".join(path.read_text() for path in channel.folder.glob("*.log"))
            assert outcome_of(channel).kind == "Succeeded", log
            assert channel.report().resumed_from == resumed_from
            losses.append([line.loss for line in read_metrics(folder) if line.step])
        assert losses[1] == pytest.approx(losses[0], abs=1e-4)
        assert surveyed.shape == folder.prepared_record().facts.shape
        return job, folder

    return run


def logits(model):
    with torch.no_grad():
        return model.eval()(input_ids=IDS).logits


def assert_is_like_its_base(family, base, tuned):
    before, after = load_weights(base), load_weights(tuned)
    assert before.keys() == after.keys()
    assert [name for name in before if "vis" in name and (before[name] != after[name]).any()] == []
    assert read_json(tuned / "config.json")["architectures"] == read_json(base / "config.json")["architectures"]
    assert (tuned / PROCESSOR_FILE).exists() == bool(family.vision)


def assert_adapter_is_served(here, family, job, folder):
    base, adapter = here / "family", here / "runs/run/adapter"
    weights = load_weights(adapter)
    assert [name for name, each in weights.items() if not each.any()] == [], "no tensor is idle"
    assert [name for name in weights if ".router." in name or ".gate." in name] == []
    adapted = logits(PeftModel.from_pretrained(family.auto_class.from_pretrained(base), adapter))
    assert not torch.allclose(adapted, logits(family.auto_class.from_pretrained(base)), atol=1e-2)

    list(merge_adapter(job, folder.prepared_record(), folder.result(), adapter, here / "merged"))
    assert torch.allclose(logits(family.auto_class.from_pretrained(here / "merged")), adapted, atol=1e-3)
    assert_is_like_its_base(family, base, here / "merged")


def assert_model_is_served(here, family):
    base, tuned = here / "family", here / "runs/run/model"
    before, after = (logits(family.auto_class.from_pretrained(each)) for each in (base, tuned))
    assert not torch.allclose(before, after, atol=1e-2)
    assert_is_like_its_base(family, base, tuned)


@pytest.mark.parametrize("name", EVERY_FAMILY)
def test_an_adapter_moves_the_base_s_own_class_and_its_merge_agrees(tune, here, name):
    assert_adapter_is_served(here, FAMILIES[name], *tune(FAMILIES[name], lora={}))


@pytest.mark.parametrize("name", EVERY_FAMILY)
def test_full_tuning_keeps_the_base_s_class_and_names_and_leaves_its_towers(tune, here, name):
    tune(FAMILIES[name])
    assert_model_is_served(here, FAMILIES[name])


@pytest.mark.models
@pytest.mark.parametrize("name", ["gpt-oss", "Llama 4", "Qwen3.5 MoE", "Granite 4", "Mixtral"])
def test_experts_that_are_named_get_adapters(tune, here, name):
    job, folder = tune(FAMILIES[name], lora={"targetModules": ["all-linear", "experts"]})
    assert "experts" in folder.prepared_record().facts.trains.partition("Frozen")[0]
    assert any(".experts." in key for key in load_weights(here / "runs/run/adapter"))
    assert_adapter_is_served(here, FAMILIES[name], job, folder)


@pytest.mark.models
@pytest.mark.parametrize("name", ["Gemma 3", "Qwen3.5"])
def test_a_model_with_a_tower_trains_under_zero_3(tune, here, name):
    tune(FAMILIES[name], **ZERO_3)
    assert_model_is_served(here, FAMILIES[name])


@pytest.mark.models
@pytest.mark.parametrize("name", ["Mistral 3", "Llama 4"])
def test_its_adapter_trains_under_zero_3_too(tune, here, name):
    assert_adapter_is_served(here, FAMILIES[name], *tune(FAMILIES[name], lora={}, **ZERO_3))


@pytest.mark.parametrize("name", EVERY_FAMILY)
def test_its_answers_in_a_batch_are_those_of_each_row_alone(here, ranks, name):
    family = FAMILIES[name]
    family.build(here / "family")
    complete(
        ranks, job_named("run", lora={}, evaluation={"maxNewTokens": 4}, model=RUN["model"], training={"maxSteps": 2})
    )
    tokenizer = AutoTokenizer.from_pretrained("runs/run/adapter")
    model = PeftModel.from_pretrained(family.auto_class.from_pretrained("family"), "runs/run/adapter")
    (kept,) = (here / "runs/run/evaluation").glob("tuned-*")
    answers = read_json(kept)["answers"]
    for line in (here / "runs/run/prepared/questions.jsonl").read_text().splitlines():
        question = json.loads(line)
        turns = [{"role": "user", "content": question["prompt"]}]
        inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
        ids = model.generate(**inputs, max_new_tokens=4, do_sample=False)[0, inputs["input_ids"].shape[1] :]
        ours = answers[str(question.get("rank", 0))]["ids"]
        assert ours == ids.tolist()[: len(ours)]
    assert len(rows_of("run")) == 7
