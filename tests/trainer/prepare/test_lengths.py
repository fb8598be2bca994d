"""No row is cut unless dataset.maxLength asks for it."""

import json
import logging
import os
import random
import shutil
from pathlib import Path

import pytest

from finetune_api.identity import changed_defaults
from finetune_api.reasons import JobError
from finetune_trainer.data.tokens.token_files import read_batches
from finetune_trainer.prepare.folder import prepare_folder
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.own_folder import resolve_run_name
from finetune_trainer.runtime.channel import AgentChannel
from tests.support.families import FAMILIES
from tests.support.forked_ranks import outcome_of
from tests.support.local_runs import finish, start
from tests.support.pictures import picture
from tests.support.released import job_of_the_second_release
from tests.support.run_folders import losses
from tests.support.tiny_model import WORDS, build_tokenizer, pairs, write_jsonl

POSITIONS = 4096
REWARD = {"uri": "./reward.py", "function": "reward"}
METHODS = {"sft": {}, "dpo": {"method": "dpo"}, "grpo": {"method": "grpo", "grpo": {"rewards": [REWARD]}}}
FORMER = {"dataset": {"maxLength": 2048}}


def words(count):
    """A token each."""
    return " ".join(random.Random(count).choices(WORDS[:3], k=count))


def row(tokens, method="sft"):
    if method == "grpo":
        return {"prompt": words(tokens)}
    return {"prompt": "say", "chosen": "a", "rejected": words(tokens)} if method == "dpo" else pair(words(tokens))


def pair(answer):
    return {"prompt": "say", "completion": answer}


@pytest.fixture
def rows(here):
    """Writes 200 rows, of which the first have those lengths, for a model of 4,096 positions."""
    config = json.loads((here / "model/config.json").read_text())
    (here / "model/config.json").write_text(json.dumps(config | {"max_position_embeddings": POSITIONS}))
    (here / "reward.py").write_text("def reward(completions, **_):\n    return [len(each) for each in completions]\n")

    def write(*lengths, method="sft"):
        short = [3 + number % 20 for number in range(200 - len(lengths))]
        write_jsonl(here / "train.jsonl", [row(each, method) for each in (*lengths, *short)])

    return write


def prepared(job, **changes):
    Path("job.json").write_text(json.dumps(job.model_copy(update=changes).to_json()))
    return prepare_folder(AgentChannel(Path.cwd(), Path.cwd(), os.getpid()))


def refusal(prepare, **changes):
    with pytest.raises(JobError) as caught:
        prepare(**changes)
    return f"{caught.value.reason}: {caught.value.message}"


def sequences(name="train"):
    return [each for batch in read_batches(Path(f"runs/run/prepared/{name}.arrow")) for each in batch.to_pylist()]


def learned(name="train"):
    return [label for each in sequences(name) for label in each["labels"][1:] if label >= 0]


def said(outcome):
    return {each.reason: each.message for each in outcome.warnings}


@pytest.mark.parametrize("method", METHODS)
def test_a_long_row_stays_whole_and_1_percent_that_the_model_cannot_take_are_dropped_by_name(prepare, rows, method):
    rows(3000, 5000, 9000, method=method)
    outcome = prepare(**METHODS[method])
    facts = outcome.facts
    assert (facts.rows, facts.dropped, facts.truncated) == (198, 2, 0)
    assert 3000 < facts.longest_row < POSITIONS
    assert (
        "./train.jsonl line 2, ./train.jsonl line 3. That is all that the model takes" in said(outcome)["RowsDropped"]
    )
    assert "RowsCut" not in said(outcome)


@pytest.mark.parametrize(("method", "length"), [("sft", 4096), ("dpo", 4096), ("grpo", 3840)])
def test_more_than_1_percent_fail_the_job_with_a_max_length_that_lets_it_run(prepare, rows, caplog, method, length):
    rows(*[5000] * 4, method=method)
    with caplog.at_level(logging.INFO):
        message = refusal(prepare, **METHODS[method])
    assert message.startswith("InvalidDataset: dataset: no row is cut unasked, and at most 1% are dropped, but 4 of")
    assert f"set dataset.maxLength to {length} " in message
    assert "./train.jsonl line 4 has more than" in caplog.text
    facts = prepare(**METHODS[method], dataset={"maxLength": length}).facts
    assert facts.truncated + facts.dropped == 4


def test_dpo_learns_from_a_pair_that_parts_only_after_the_former_default(ranks, job_file, rows, here):
    shared = words(2500)
    write_jsonl(here / "train.jsonl", [{"prompt": "say", "chosen": f"{shared} cat", "rejected": f"{shared} dog"}])
    training = {"globalBatchSize": 1, "maxSteps": 3, "learningRate": 1e-3, "warmupRatio": 0}
    assert outcome_of(ranks(job_file(method="dpo", training=training, reporting={"everySteps": 1}))).kind == "Succeeded"
    assert losses(here / "runs/run")[3] < losses(here / "runs/run")[1] - 0.001


def test_rows_whose_images_are_too_many_for_the_model_are_not_cut_either(preview, here):
    model = FAMILIES["Qwen3-VL"].build(here / "vision")
    config = json.loads((model / "config.json").read_text())
    config["text_config"]["max_position_embeddings"] = 200
    (model / "config.json").write_text(json.dumps(config))
    (here / "red.png").write_bytes(picture("red", (96, 64)))
    asked, crowded = (pair("red") | {"images": ["red.png"] * count} for count in (1, 30))
    write_jsonl(here / "train.jsonl", [asked] * 99 + [crowded])
    shown = preview(model={"uri": str(model)})
    assert (shown.rows, shown.images, shown.dropped, shown.truncated) == (99, 99, 1, 0)
    write_jsonl(here / "train.jsonl", [asked, crowded])
    assert "dataset.maxImagePixels" in refusal(preview, model={"uri": str(model)})


def test_finetune_data_refuses_what_prepare_refuses(preview, rows):
    rows(*[5000] * 3)
    assert "3 of the 200 rows have more than 4,096 tokens" in refusal(preview)


@pytest.mark.parametrize("packing", ["none", "whole"])
def test_a_long_text_goes_on_in_another_sequence_and_each_token_is_learned_once(prepare, rows, here, packing):
    text = words(9000)
    for name in ("train", "eval"):
        write_jsonl(here / f"{name}.jsonl", [{"text": text}])
    facts = prepare(dataset={"packing": packing, "eval": {"uri": "./eval.jsonl", "overlap": "keep"}}).facts
    assert (facts.rows, facts.eval_rows, facts.dropped, facts.truncated, facts.longest_row) == (1, 1, 0, 0, 2048)
    tokenizer = build_tokenizer()
    whole = [*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id]
    assert learned("eval") == whole
    assert sorted(learned()) == sorted(whole)
    assert [each["input_ids"][0] for each in sequences()] == [tokenizer.bos_token_id] * 5


def test_all_of_a_long_text_is_on_one_side_of_the_split(prepare, rows, here):
    write_jsonl(here / "train.jsonl", [{"text": f" {word}" * 3000} for word in WORDS[:3]])
    prepare(dataset={"eval": {"rows": 1}})
    assert set(learned()) & set(learned("eval")) == {build_tokenizer().eos_token_id}


@pytest.mark.parametrize(("packing", "longest", "length"), [("whole", 30, 2048), ("wrapped", 9000, 2048)])
def test_packed_sequences_keep_their_length(prepare, rows, packing, longest, length):
    rows(longest)
    facts = prepare(dataset={"packing": packing}).facts
    assert (facts.dropped, facts.truncated) == (0, 0)
    assert length - 20 < facts.longest_row <= length


def test_whole_packing_makes_room_for_the_longest_row(prepare, rows):
    rows(3000)
    facts = prepare(dataset={"packing": "whole"}).facts
    assert sum(len(each["input_ids"]) for each in sequences()) == facts.tokens
    assert (3000 < facts.longest_row < 3020, facts.lowest_row_limit) == (True, 2048)


def test_wrapped_packing_cuts_no_eval_row(prepare, rows, here):
    write_jsonl(here / "eval.jsonl", [row(5000)])
    prepare(dataset={"packing": "wrapped", "eval": {"uri": "./eval.jsonl"}})
    assert len(learned("eval")) > 5000


def test_the_plan_hears_of_an_eval_row_that_is_longer_than_all_training_rows(prepare, rows, here):
    write_jsonl(here / "eval.jsonl", [row(3000)])
    assert prepare(dataset={"eval": {"uri": "./eval.jsonl"}}).facts.heaviest_batches[0] > 3000


def test_the_plan_hears_of_the_second_longest_row(prepare, rows):
    rows(3000, 2000)
    facts = prepare().facts
    assert facts.longest_row - facts.second_longest_row == 1000


def test_rows_too_long_for_the_devices_are_dropped_once_and_for_all(job_file, rows, here):
    rows(3000, 2000, 1000)
    assert 1000 < prepared(job_file()).facts.lowest_row_limit < 1020
    outcome = prepared(job_file(), row_limit=2500)
    assert (outcome.facts.rows, outcome.facts.dropped) == (199, 1)
    assert (
        "more than 2500 tokens, ./train.jsonl line 1. That is all that the devices hold" in said(outcome)["RowsDropped"]
    )
    assert prepared(job_file()).facts == outcome.facts


def test_a_run_with_a_checkpoint_keeps_its_rows_on_a_smaller_device_and_in_a_repair(ranks, job_file, rows, here):
    rows(3000, 2000, 1000)
    job = job_file(training={"globalBatchSize": 2, "maxSteps": 50})
    prepared(job, row_limit=2500)
    assert outcome_of(ranks(job, STOP_AFTER_STEP="1")).kind == "Stopped"
    before = sequences()
    shutil.rmtree(here / "runs/run/prepared")
    facts = prepared(job_file(training={"globalBatchSize": 2, "maxSteps": 50}), row_limit=1500).facts
    assert (facts.dropped, facts.lowest_row_limit, sequences()) == (1, None, before)


@pytest.mark.parametrize(("first", "second"), [({}, FORMER), (FORMER, {})])
def test_a_run_that_differs_in_length_alone_takes_a_folder_with_a_further_suffix(job_file, rows, here, first, second):
    rows(3000)
    theirs, job = prepared(job_file(**first)).facts, job_file(**second)
    name = "run" + prepared(job).folder_suffix
    assert {theirs.truncated, prepared(job, run_name=name).facts.truncated} == {0, 1}
    assert prepared(job_file(**first)).facts == theirs
    assert resolve_run_name(RunFolder(job).output, "run", changed_defaults(job.spec)) == name
    shutil.rmtree(here / "runs/run")
    assert "run" + prepared(job).folder_suffix == name


def test_where_no_row_is_that_long_the_former_default_is_the_same_run(prepare, rows):
    rows(1000)
    prepare()
    assert (prepare(**FORMER).folder_suffix, [each.name for each in Path("runs").iterdir()]) == (None, ["run"])


def test_a_folder_that_run_name_has_named_is_not_left_for_another(prepare, rows):
    rows(3000)
    prepare(runName="run")
    assert "OutputConflict" in (message := refusal(prepare, runName="run", **FORMER))
    assert "whose dataset.maxLength is unset" in message


@pytest.mark.parametrize("changes", [{}, FORMER])
def test_a_run_of_an_earlier_release_is_taken_with_the_field_unset_or_at_its_former_default(
    tmp_path, monkeypatch, changes
):
    outcome = prepared(job_of_the_second_release("cut", tmp_path, monkeypatch, **changes))
    assert (outcome.folder_suffix, outcome.facts.truncated, outcome.report.latest_checkpoint) == (None, 1, 5)


def test_many_rows_with_a_fault_are_refused_unless_the_job_allows_them(prepare, here):
    write_jsonl(here / "train.jsonl", pairs(30) + [pair("")] * 10)
    message = refusal(prepare)
    assert "10 of 40 rows cannot be learned: 10 with no answer, first ./train.jsonl line 31" in message
    assert "set dataset.maxDroppedFraction to 0.25 " in message
    assert prepare(dataset={"maxDroppedFraction": 0.25}).facts.dropped == 10


@pytest.mark.parametrize(
    "content", [pairs(10) + [pair("a") | {"label": False}] * 30, [{"text": "a"}] * 10 + [{"text": ""}] * 30]
)
def test_rows_that_were_not_meant_to_be_learned_may_be_many(prepare, here, content):
    write_jsonl(here / "train.jsonl", content)
    assert prepare().facts.dropped == 30


@pytest.mark.long
def test_data_plan_and_run_agree_on_a_row_that_is_too_long_for_the_device(here, rows):
    config = json.loads((here / "model/config.json").read_text())
    (here / "model/config.json").write_text(json.dumps(config | {"max_position_embeddings": 10**6}))
    rows(400_000)
    changes = {"compute": {"memory": "2Gi"}, "training": {"maxSteps": 2, "globalBatchSize": 100}}
    told = [finish(start(here, "a", [command, "-o", "json"], **changes)) for command in ("data", "plan", "run")]
    (message,) = {each["message"] for one in told for each in one["warnings"] if each["reason"] == "RowsDropped"}
    assert "./train.jsonl line 1. That is all that the devices hold" in message
