"""The FP8 export, checked by transformers and compressed-tensors, which read it with no code of ours."""

import json
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from finetune_api.reasons import JobError
from finetune_api.status.plan import Hardware
from finetune_trainer.export import fp8
from finetune_trainer.models.loading.model import build_skeleton
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.runtime.files import checksum, files_in
from tests.support import colours, servers
from tests.support.evaluating import answer, complete, job_named, plain_answers, prepare, publish
from tests.support.families import FAMILIES

FP8 = [{"format": "fp8"}]
REFUSED = {"Llama 4", "Qwen3 MoE", "Qwen3.5 MoE", "Mixtral", "gpt-oss", "Granite 4", "GLM-4.5", "DeepSeek-V3"}
REFUSED |= {"Nemotron-H"}


@pytest.fixture
def job(here):
    colours.write_colours(here)

    def named(exports=FP8, at_least=0.9, **changes):
        settings = {
            "dataset": {"eval": {"uri": "./eval.jsonl", "overlap": "keep"}},
            "training": colours.TRAINING,
            "evaluation": {"gate": [{"metric": "exactMatch", "atLeast": at_least}], "prompted": {"examples": 0}},
            "output": {"exports": exports, "alias": "latest"},
        }
        return job_named("run", **settings | changes)

    return named


def check_against_the_formats_library(model, auto_class=AutoModelForCausalLM):
    spec, files, plain = job_named("any").spec, Path("fp8"), Path("plain")
    files.mkdir()
    plain.mkdir()
    fp8.check_architecture(spec, skeleton := build_skeleton(spec, model, auto_class.__name__))
    list(fp8.quantize(skeleton, ((name, model / name) for name in files_in(model)), files))
    list(fp8.dequantize(files, plain, torch.float32))
    ids = torch.arange(5, 25)[None]
    theirs, ours, original = (auto_class.from_pretrained(each, dtype=torch.float32) for each in (files, plain, model))
    wanted, with_weights_alone = theirs(ids).logits, ours(ids).logits
    fp8.round_inputs(ours)
    gaps = [(each - wanted).abs().mean() for each in (ours(ids).logits, with_weights_alone, original(ids).logits)]
    assert gaps[0] < 0.1 * gaps[1]
    assert gaps[2] < 0.3 * wanted.abs().mean()
    return load_file(files / "model.safetensors")


def test_what_is_scored_computes_what_the_formats_own_library_does(here):
    stored = check_against_the_formats_library(here / "model")
    assert stored["model.layers.0.mlp.down_proj.weight"].dtype == torch.float8_e4m3fn
    assert stored["model.embed_tokens.weight"].dtype == torch.bfloat16


@pytest.mark.models
@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_is_exported_rightly_or_refused(here, name):
    family = FAMILIES[name]
    with pytest.raises(JobError, match="fp8 is not possible") if name in REFUSED else nullcontext():
        check_against_the_formats_library(family.build(here / "family"), family.auto_class)


def test_prepare_refuses_a_mixture_of_experts(job, here):
    FAMILIES["gpt-oss"].build(here / "experts")
    with pytest.raises(JobError, match=r"output.exports: fp8 is not possible, since ./experts is a mixture of experts"):
        prepare(job(model={"uri": "./experts"}))


def test_the_files_that_were_scored_are_delivered_once_they_pass(ranks, job):
    answer(ranks, job())
    scored = checksum(Path("runs/run/evaluation/fp8/model.safetensors"))
    (answers,) = Path("runs/run/evaluation").glob("fp8-*.json")
    given = answers.read_text()
    wrong = {rank: {"text": "grey"} for rank in json.loads(given)["answers"]}
    answers.write_text(json.dumps(json.loads(given) | {"answers": wrong}))
    assert publish(job()).result.gate.failures == ["As fp8: exactMatch is 0, and must be at least 0.9."]
    assert not any(Path(each).exists() for each in ("runs/latest", "runs/run/exports"))

    answers.write_text(given)
    (export,) = publish(job()).result.exports
    folder = Path("runs/latest/exports/fp8")
    assert (checksum(folder / "model.safetensors"), Path("runs/run/evaluation/fp8").exists()) == (scored, False)
    assert export.bytes == (folder / "model.safetensors").stat().st_size
    card = (folder / "README.md").read_text()
    assert ("| fp8 |" in card, "vllm serve ." in card, "ollama" in card) == (True, True, False)
    rows = [json.loads(line) for line in Path("eval.jsonl").read_text().splitlines()]
    said = plain_answers(folder, [row["prompt"] for row in rows], 8)
    right = sum(each == row["completion"] for each, row in zip(said, rows, strict=True))
    assert export.scores[0].tuned == pytest.approx(right / len(rows))
    assert answer(ranks, job()) == []
    lines = [json.loads(line) for line in Path("runs/run/evaluation/fp8.jsonl").read_text().splitlines()]
    assert [each["export"] for each in lines] == said

    answers.write_text(json.dumps(json.loads(given) | {"answers": wrong}))
    assert "The model itself passes" in publish(job()).result.gate.message
    assert "It has not passed the run's present gate" in (folder / "README.md").read_text()


@pytest.mark.long
def test_an_export_that_is_added_to_a_finished_adapter_answers_split_over_its_devices_with_no_training(ranks, job):
    settings = {"lora": {}, "at_least": 0, "compute": {"devicesPerNode": 2}, "deepspeed": {"stage": 3}}
    complete(ranks, job([], **settings))
    assert answer(ranks, job(**settings), hardware=Hardware(device_bytes=1)) == ["evaluation"]
    result = publish(job(**settings)).result
    assert result.exports[0].scores[0].tuned == pytest.approx(result.scores[0].tuned, abs=0.1)
    assert not Path("runs/run/model").exists()


@pytest.mark.long
def test_with_no_evaluation_the_publish_pod_makes_it_and_makes_a_cut_file_again(ranks, job):
    unscored = job(lora={}, evaluation=None, training={"maxSteps": 4})
    (export,) = complete(ranks, unscored).result.exports
    assert "No scorer has checked its answers" in Path(export.uri, "README.md").read_text()
    whole = (file := Path(export.uri, "model.safetensors")).read_bytes()
    file.write_bytes(whole[:1000])
    publish(unscored)
    assert file.read_bytes() == whole


@pytest.mark.long
def test_both_formats_are_scored_with_a_suite_and_delivered_to_a_bucket(ranks, job, here, monkeypatch):
    servers.offer_programs(monkeypatch)
    colours.build_convertible_model(here / "convertible")
    suite = {"name": "again", "dataset": {"uri": "./eval.jsonl"}, "scorers": [{"type": "exactMatch"}]}
    (here / "minio").mkdir()
    with servers.minio(here / "minio") as minio:
        for name, value in minio.variables.items():
            monkeypatch.setenv(name, value)
        settings = {"model": {"uri": "./convertible"}, "evaluation": {"suites": [suite], "prompted": {"examples": 0}}}
        settings["output"] = {"uri": "s3://bucket/runs", "exports": [*FP8, {"format": "gguf"}]}
        trained = job(**settings)
        answer(ranks, trained, after_prepare=lambda: RunFolder(trained).fetch("prepared"), **minio.variables)
        exports, store = publish(job(**settings)).result.exports, RunFolder(job(**settings)).store
        for export in exports:
            scores = {each.metric: each.tuned for each in export.scores}
            assert min(scores["exactMatch"], scores["again/exactMatch"]) >= 0.9
            assert export.uri == f"s3://bucket/runs/run/exports/{export.name}"
        assert (sorted(store.entries("exports")), store.files("evaluation/fp8")) == (["fp8", "gguf-q8_0"], {})
