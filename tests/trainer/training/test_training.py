"""Real training of a tiny model, through `finetune run`."""

import itertools
import json
import re
import signal

import pytest
import torch
from transformers import AutoModelForCausalLM

from finetune_operator.planning.deepspeed_input import merged
from finetune_trainer.data.tokens.token_files import read_batches
from tests.support.local_runs import finish, start
from tests.support.run_folders import assert_same_run, checkpoint_steps, losses
from tests.support.specs import env
from tests.support.tiny_model import largest_difference, load_weights, write_jsonl

FAULTY = {"uri": "./faulty", "trustRemoteCode": True}


def interrupt(process, at):
    for line in process.stderr:
        if at in line:
            process.send_signal(signal.SIGINT)
            break
    assert "resumes from step" in finish(process, code=1)


def test_a_base_model_with_no_pad_token_learns_to_answer_and_to_stop(here):
    from transformers import pipeline

    write_jsonl(
        here / "few.jsonl",
        [{"prompt": "red", "completion": " cat"}, {"prompt": "blue", "completion": " dog runs here"}],
    )
    changes = {
        "model": {"uri": "./base"},
        "dataset": {"uri": "./few.jsonl", "eval": None},
        "training": {"maxSteps": 40},
        "compute": {"microBatchSize": 2},
        "output": {"samples": [{"prompt": "red"}, {"prompt": "blue"}]},
    }
    result = finish(start(here, "stops", **changes))
    folder = here / "runs/stops"
    assert [sample["after"] for sample in result["samples"]] == ["cat", "dog runs here"]
    assert result == json.loads((folder / "result.json").read_text())
    assert pipeline("text-generation", result["uri"])("red", do_sample=False)[0]["generated_text"] == "red cat"
    assert all(path.stat().st_mode & 0o004 for path in folder.rglob("*"))
    assert json.loads((folder / "model/config.json").read_text())["use_cache"] is True
    assert finish(start(here, "stops", **changes)) == result


def test_ctrl_c_saves_and_running_again_resumes_exactly_past_a_half_written_checkpoint(here):
    (here / "slow").write_text("0.1")
    changes = {"model": FAULTY, "lora": {"dropout": 0.2}, "env": env(CUES=here), "reporting": {"everySteps": 3}}
    changes["compute"] = {"microBatchSize": 1}
    undisturbed = start(here, "undisturbed", **changes)
    interrupt(start(here, "resumed", **changes), at="step 3/12")
    folder = here / "runs/resumed"
    (saved,) = checkpoint_steps(folder)
    (folder / "checkpoints/step-11").mkdir()

    assert finish(start(here, "resumed", **changes))["trainLoss"] == finish(undisturbed)["trainLoss"]
    assert_same_run(folder, here / "runs/undisturbed")
    log = (folder / "logs/attempt-1/rank-0.log").read_text()
    assert f"step-11 is not whole, and is passed over.\nResuming from checkpoint step-{saved}" in log
    assert "Optimizations in use: attention, fusedAdapters" in log
    assert "cpuAdam" not in log
    assert not (folder / "checkpoints/step-11").exists()
    page = (folder / "report.html").read_text()
    assert f">{saved}</td><td>{saved}</td><td>attempt-1</td><td>Stopped: " in re.sub(" data-heading=[^>]*", "", page)
    assert "Finished." in page


@pytest.mark.long
def test_sigterm_to_one_rank_stops_both_and_ddp_resumes_on_another_device_count(here):
    undisturbed = start(here, "undisturbed", model=FAULTY)
    two = {"devicesPerNode": 2}
    log = finish(
        start(here, "moved", model=FAULTY, compute=two | {"microBatchSize": 1}, env=env(FAULT="term:1:9")), code=1
    )
    assert "resumes from step 5" in log
    assert not (here / "runs/moved/result.json").exists()
    finish(start(here, "moved", model=FAULTY, compute={"microBatchSize": 4}))
    finish(undisturbed)
    assert losses(here / "runs/moved") == pytest.approx(losses(here / "runs/undisturbed"), abs=1e-4)


@pytest.mark.long
def test_zero_3_delivers_the_best_checkpoint_of_a_full_model_with_added_tokens(here):
    """The eval rows contradict the training rows, so the best step is not the last."""
    write_jsonl(here / "eval.jsonl", [{"prompt": "say red", "completion": "QZ#QZ#QZ#"}])
    changes = {
        "model": {"uri": "./base"},
        "tokenizer": {"chatTemplateFrom": "./model", "addTokens": ["<tool>"], "specialTokens": {"pad": "<pad>"}},
        "training": {"maxSteps": 6},
        "checkpoints": {"useBest": True, "keep": 1},
        "reporting": {"evalEverySteps": 2},
    }
    single = start(here, "single", **changes)
    sharded = merged(changes, {"compute": {"devicesPerNode": 2}, "deepspeed": {"stage": 3, "offload": "all"}})
    result, folder = finish(start(here, "sharded", **sharded)), here / "runs/sharded"
    finish(single)

    assert (result["bestStep"], result["evalLoss"]) == (2, losses(folder, "evalLoss")[2])
    assert checkpoint_steps(folder) == [2, 6]
    assert losses(folder) == pytest.approx(losses(here / "runs/single"), abs=1e-4)
    assert largest_difference(here / "runs/single/model", here / "runs/single/checkpoints/step-2") == 0
    assert largest_difference(folder / "model", here / "runs/single/model") < 1e-3
    assert (
        len(load_weights(folder / "model")["lm_head.weight"]) == len(load_weights(here / "base")["lm_head.weight"]) + 2
    )


@pytest.mark.long
def test_an_adapter_learns_an_added_token_and_loads_with_plain_peft(here):
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoTokenizer

    write_jsonl(here / "few.jsonl", [{"prompt": "red", "completion": "<tool> cat"}])
    changes = {"dataset": {"uri": "./few.jsonl", "eval": None}, "tokenizer": {"addTokens": ["<tool>"]}}
    result = finish(start(here, "tool", lora={}, training={"maxSteps": 40}, **changes))
    model, tokenizer = (
        AutoPeftModelForCausalLM.from_pretrained(result["uri"]),
        AutoTokenizer.from_pretrained(result["uri"]),
    )
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": "red"}], add_generation_prompt=True, return_tensors="pt"
    )
    assert tokenizer.decode(model.generate(**inputs, max_new_tokens=9)[0]).endswith("assistant\n<tool> cat<|end|>")


def test_a_device_that_is_not_there_is_named_before_prepare(here):
    log = finish(start(here, "gaudi", compute={"accelerator": "gaudi"}), code=1)
    assert log.splitlines()[-1].startswith("DeviceUnavailable: compute.accelerator is gaudi")
    assert "Traceback" not in log
    assert "[prepare]" not in log
    assert not (here / "runs").exists()


@pytest.mark.parametrize("bits", ["4bit", "8bit"])
@pytest.mark.long
def test_qlora_learns_with_an_8_bit_optimizer(here, bits):
    changes = {"model": {"quantization": bits}, "lora": {"r": 128}, "training": {"optimizer": "adamw_bnb_8bit"}}
    quantized, exact = start(here, bits, **changes), AutoModelForCausalLM.from_pretrained(here / "model")
    result = finish(quantized)
    assert result["evalLoss"] < result["baseEvalLoss"] - 0.5
    states = torch.load(here / f"runs/{bits}/checkpoints/step-12/optimizer.pt")["state"].values()
    assert any(tensor.dtype == torch.uint8 for state in states for tensor in _tensors_in(state))
    assert 0 < abs(result["baseEvalLoss"] - _eval_loss(exact, here / f"runs/{bits}")) < 0.3


@pytest.mark.long
def test_rows_that_are_packed_whole_have_the_loss_that_they_have_alone(here):
    changes = {"training": {"maxSteps": 1, "globalBatchSize": 27}, "dataset": {"packing": "whole", "eval": None}}
    result = finish(start(here, "packed", compute={"microBatchSize": 2}, **changes))
    alone = AutoModelForCausalLM.from_pretrained(here / "model")
    assert result["trainLoss"] == pytest.approx(_loss_of_rows_alone(alone, here / "runs/packed"), abs=1e-4)


def test_finetune_data_marks_what_is_learned(here):
    write_jsonl(here / "train.jsonl", [{"prompt": "say \x1b[2J [red]", "completion": "red"}])
    output, _ = start(here, "shown", command=["data"]).communicate()
    assert "say \\x1b[2J [red]<|end|>\n<|turn|>assistant\n[[red<|end|>\n]]" in output
    assert not (here / "runs").exists()


def _tensors_in(state):
    for value in state.values():
        yield from _tensors_in(value) if isinstance(value, dict) else [value] if torch.is_tensor(value) else []


def _eval_loss(model, folder):
    return _mean_loss(
        model, [row for batch in read_batches(folder / "prepared/eval.arrow") for row in batch.to_pylist()]
    )


def _loss_of_rows_alone(model, folder):
    rows = []
    for sequence in (row for batch in read_batches(folder / "prepared/train.arrow") for row in batch.to_pylist()):
        for start_at, end in itertools.pairwise(itertools.accumulate([0, *sequence["seq_lengths"]])):
            rows.append({key: sequence[key][start_at:end] for key in ("input_ids", "labels")})
    assert len(rows) == 27
    return _mean_loss(model, rows)


def _mean_loss(model, rows):
    counts = [sum(label >= 0 for label in row["labels"][1:]) for row in rows]
    each = [model(torch.tensor([row["input_ids"]]), labels=torch.tensor([row["labels"]])).loss.item() for row in rows]
    return sum(loss * count for loss, count in zip(each, counts, strict=True)) / sum(counts)
