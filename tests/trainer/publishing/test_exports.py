"""output.exports, through llama.cpp's real converter, quantizer and server."""

import json
import shutil
from pathlib import Path

import pytest

from finetune_api.reasons import JobError
from finetune_trainer.publishing import gguf_files
from finetune_trainer.run.folder import RunFolder
from tests.support import colours, model_servers, servers
from tests.support.evaluating import answer, complete, job_named, prepare, publish

GOOD_ENOUGH = [{"metric": "exactMatch", "atLeast": 0.9}, {"metric": "evalLoss", "noWorseThan": "base"}]


@pytest.fixture(scope="module")
def convertible(tmp_path_factory):
    return colours.build_convertible_model(tmp_path_factory.mktemp("convertible"))


@pytest.fixture
def job(here, convertible, monkeypatch):
    servers.offer_programs(monkeypatch)
    colours.write_colours(here)

    def named(exports=({"format": "gguf"},), gate=None, output=None, **changes):
        settings = {
            "model": {"uri": str(convertible)},
            "dataset": {"systemPrompt": "Name the colour.", "eval": {"uri": "./eval.jsonl", "overlap": "keep"}},
            "training": colours.TRAINING,
            "evaluation": {"gate": gate, "prompted": {"examples": 0}},
            "output": {"exports": list(exports), "alias": "latest"} | (output or {}),
        }
        return job_named("run", **settings | changes)

    return named


def spoil(monkeypatch, *quantizations):
    """Has those files answer wrongly, as a model does that cannot bear its quantization."""
    ask = gguf_files.GgufFiles._ask

    def ask_badly(self, quantization, questions, system_prompt, new_tokens, keep):
        def keep_wrong(answers):
            keep({rank: each.model_copy(update={"text": "grey"}) for rank, each in answers.items()})

        ask(
            self,
            quantization,
            questions,
            system_prompt,
            new_tokens,
            keep_wrong if quantization in quantizations else keep,
        )

    monkeypatch.setattr(gguf_files.GgufFiles, "_ask", ask_badly)


def tried(outcome):
    return [(each.quantization, each.passed) for each in outcome.result.exports]


def test_auto_delivers_the_smallest_file_that_passes_and_a_retry_makes_nothing_again(ranks, job, monkeypatch):
    spoil(monkeypatch, "q4_k_m")
    outcome = complete(ranks, job(gate=GOOD_ENOUGH))
    assert (tried(outcome), outcome.result.gate.passed) == ([("q4_k_m", False), ("q8_0", True)], True)
    (kept,) = outcome.result.kept_exports
    folder = Path(kept.uri)
    assert [each.name for each in folder.parent.iterdir()] == ["gguf-q8_0"]
    assert kept.bytes == (folder / "model.gguf").stat().st_size
    assert "FROM ./model.gguf\n" in (folder / "Modelfile").read_text()
    card = (folder / "README.md").read_text()
    assert ("| gguf-q4\\_k\\_m | gguf-q8\\_0 |" in card, "from_pretrained" in card) == (True, False)

    rows = [json.loads(line) for line in Path("eval.jsonl").read_text().splitlines()]
    with model_servers.llama_cpp(Path(shutil.copy(folder / "model.gguf", ".")).absolute()) as server:
        bare = ([{"role": "user", "content": row["prompt"]}] for row in rows)
        said = [server.post("v1/chat/completions", messages=each, max_tokens=8)["choices"][0] for each in bare]
    right = sum(each["message"]["content"] == row["completion"] for each, row in zip(said, rows, strict=True))
    assert kept.scores[0].tuned == pytest.approx(right / len(rows))

    monkeypatch.setattr(gguf_files, "convert", None)
    assert publish(job(gate=GOOD_ENOUGH)).result == outcome.result


@pytest.mark.long
def test_an_export_that_fails_publishes_nothing_and_one_that_is_cut_off_leaves_the_gate_open(ranks, job, monkeypatch):
    both = [{"format": "gguf", "quantization": each} for each in ("f16", "q4_k_m")]
    answer(ranks, job(both, GOOD_ENOUGH))
    with monkeypatch.context() as patch:
        patch.setattr(gguf_files, "quantize", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            publish(job(both, GOOD_ENOUGH))
    assert RunFolder(job()).result().gate.unchecked
    assert Path("runs/run/exports/gguf-f16/model.gguf").exists()

    spoil(monkeypatch, "q4_k_m")
    gate = publish(job(both, GOOD_ENOUGH)).result.gate
    assert gate.failures == ["As gguf-q4_k_m: exactMatch is 0, and must be at least 0.9."]
    assert not Path("runs/latest").exists()
    assert "clearly worse than the tuned model's" in publish(job(both)).result.gate.failures[0]
    assert tried(publish(job(both, gate=[]))) == [("f16", True), ("q4_k_m", True)]
    assert tried(publish(job())) == [("q8_0", True)]
    assert Path("runs/latest/exports/gguf-q8_0/model.gguf").exists()


@pytest.mark.long
def test_an_adapter_with_no_evaluation_is_exported_and_a_cut_file_is_made_again(ranks, job):
    unscored = job(lora={}, evaluation=None, training={"maxSteps": 4})
    (export,) = complete(ranks, unscored).result.exports
    assert (export.quantization, export.scores) == ("q8_0", [])
    assert "No scorer has checked its answers" in Path(export.uri, "README.md").read_text()
    whole = (file := Path(export.uri, "model.gguf")).read_bytes()
    file.write_bytes(whole[:1000])
    publish(unscored)
    assert file.read_bytes() == whole


@pytest.mark.long
def test_prepare_refuses_a_model_that_llama_cpp_cannot_convert(job):
    with pytest.raises(JobError, match=r"output.exports: llama.cpp cannot convert ./model: .*pre-tokenizer"):
        prepare(job(model={"uri": "./model"}))


def test_prepare_names_the_command_that_installs_the_programs(here, monkeypatch):
    monkeypatch.setenv("FINETUNE_PROGRAMS", str(here / "none"))
    with pytest.raises(JobError, match=r"output.exports needs llama-server.*finetune install-programs"):
        prepare(job_named("run", output={"exports": [{"format": "gguf"}]}))
