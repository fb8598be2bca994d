"""What prepare finds out, and what it refuses, before any device is claimed."""

import json
import shutil

import pytest

from finetune_api.reasons import JobError
from finetune_trainer.data.limits import MAX_ROW_CHARACTERS
from tests.support.tiny_model import pairs, write_jsonl

CLEAN = "".join(
    json.dumps(row | {"prompt": f"café\u2028{row['prompt']}"}, ensure_ascii=False) + "\n" for row in pairs(5)
)
GOOD = '{"prompt": "a", "completion": "b"}\n'


def refusal(prepare, **changes):
    with pytest.raises(JobError) as error:
        prepare(**changes)
    return f"{error.value.reason}: {error.value.message}"


def tokens_in(here, output="runs"):
    return (here / output / "run/prepared/train.arrow").read_bytes()


def test_the_facts_are_exact_and_the_record_is_resolved(prepare, here):
    facts = prepare(
        lora={"r": 2, "targetModules": ["q_proj"]},
        dataset={"eval": {"rows": 7}},
        compute={"nodes": 3},
        training={"epochs": 1},
    ).facts
    assert (facts.parameters, facts.trainable_parameters) == (28864, 2 * (32 * 2 + 2 * 32))
    assert (facts.rows, facts.eval_rows, facts.global_batch_size, facts.total_steps) == (20, 7, 33, 1)
    record = json.loads((here / "runs/run/run.json").read_text())
    assert record["formatVersion"] == 1
    assert (record["resolved"]["dataset"]["maxLength"], record["resolved"]["training"]["learningRate"]) == (128, 2e-4)


def test_a_prepared_run_keeps_its_rows_and_its_batch_whatever_changes_around_it(prepare, here):
    facts = prepare().facts
    (here / "train.jsonl").unlink()
    assert prepare(compute={"nodes": 3}).facts == facts


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        ("\n" + CLEAN.replace("\n", " \n\n")).rstrip("\n").encode(),
        CLEAN.replace('{"', '{"id": 1, "late": null, "', 1).replace('\n{"', '\n{"id": "a", "late": [1], "').encode(),
    ],
    ids=["bom", "utf-16", "utf-16 unmarked", "crlf", "cr", "blank lines", "unused columns of any type"],
)
def test_a_file_as_people_save_it_gives_the_clean_files_tokens(prepare, here, saved):
    (here / "train.jsonl").write_text(CLEAN)
    prepare(output={"uri": "./clean"})
    (here / "train.jsonl").write_bytes(saved)
    prepare()
    assert tokens_in(here) == tokens_in(here, "clean")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (GOOD + "\n" + '{"prompt": "a", ', "train.jsonl line 3 is no JSON"),
        (GOOD + '{"prompt": "a"}', 'line 2 has no "completion". It has "prompt"; set dataset.columns.completion'),
        (GOOD + '{"prompt": "a", "completion": null}', 'line 2 has null for "completion"'),
        (GOOD + '{"prompt": {"a": 1}, "completion": "b"}', 'line 2 has {"a": 1} for "prompt"'),
        (GOOD + "[1, 2]", "line 2 holds [1, 2], which is no JSON object"),
        (GOOD + '{"prompt": "\\ud83d", "completion": "b"}', "line 2 has \\ud83d, which is half of a character"),
        (GOOD.encode() + '{"prompt": "café"}'.encode("cp1252"), "line 2 is not UTF-8"),
        ('{"question": "a", "answer": "b", "context": "c"}', 'has the columns "question", "answer"'),
        ('{"messages": [{"role": "robot", "content": "a"}]}', 'message 1 is {"role": "robot"'),
        ("\n", "has no rows"),
        ('{"text": "' + "x" * MAX_ROW_CHARACTERS + '"}', "line 1 is longer than 4,194,304 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_bad_row_is_named_by_file_and_line_and_nothing_is_left_behind(prepare, here, content, words):
    (here / "train.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert words in refusal(prepare)
    assert not (here / "runs/run").exists()


@pytest.mark.parametrize(("split", "rows"), [("train[:10]", 10), ("train[-3:]", 3), ("train[:2]+train[50%:]", 15)])
def test_a_file_is_sliced_as_the_datasets_library_would(prepare, split, rows):
    assert prepare(dataset={"split": split}).facts.rows == rows


def test_rows_with_nothing_to_learn_are_counted_and_none_left_is_a_failure(prepare, here):
    write_jsonl(
        here / "train.jsonl", [{"prompt": "red " * 40, "completion": "a"}, {"prompt": "a", "completion": "red " * 40}]
    )
    assert "all 2 rows were dropped" in refusal(prepare, dataset={"maxLength": 4})
    facts = prepare(dataset={"maxLength": 30}).facts
    assert (facts.rows, facts.dropped, facts.truncated, facts.longest_row) == (1, 1, 1, 30)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"lora": {"targetModules": ["q_proj", "v_porj"]}}, "Did you mean v_proj? Valid: down_proj, embed_tokens"),
        ({"model": {"uri": "./base"}, "dataset": {"template": "chat"}}, "Set tokenizer.chatTemplateFrom"),
        ({"tokenizer": {"chatTemplateFrom": "./base"}}, "./base has no chat template"),
        ({"tokenizer": {"chatTemplate": "{% if %}"}}, "tokenizer.chatTemplate is no Jinja template"),
        ({"tokenizer": {"chatTemplate": "{{ raise_exception('no') }}"}}, "line 1 is refused by the chat template: no"),
        ({"model": {"uri": "./modle"}}, "ModelNotFound: model.uri: ./modle is no folder. Did you mean model?"),
        ({"model": {"uri": "./"}}, "has no config.json"),
        ({"dataset": {"split": "test"}}, "Its splits: train"),
        ({"dataset": {"eval": {"rows": 27}}}, "Lower dataset.eval.rows"),
        ({"output": {"uri": "./train.jsonl/runs"}}, "OutputNotWritable: output.uri"),
        ({"training": {"optimizer": "adamw_tourch"}}, "Did you mean adamw_torch?"),
        ({"training": {"optimizer": "lomo"}}, "training.optimizer lomo cannot be used"),
        ({"training": {"scheduler": "cosine_with_min_lr"}}, "lr_scheduler_kwargs"),
        ({"training": {"extraArgs": {"neftune_noise": 5}}}, "Did you mean neftune_noise_alpha?"),
        ({"training": {"extraArgs": {"adam_beta1": "high"}}}, 'training.extraArgs.adam_beta1 is "high"'),
    ],
)
def test_a_mistake_in_the_spec_is_named_with_its_cure(prepare, changes, words):
    assert words in refusal(prepare, **changes)


def test_a_model_with_no_tokenizer_is_refused(prepare, here):
    for path in (here / "model").glob("tokenizer*"):
        path.unlink()
    assert "Put the tokenizer's files beside the model" in refusal(prepare)


def test_a_folder_that_is_no_run_of_ours_is_left_alone(prepare, here):
    (here / "runs/run").mkdir(parents=True)
    (here / "runs/run/thesis.tex").touch()
    assert "OutputConflict" in refusal(prepare)
    assert [path.name for path in (here / "runs/run").iterdir()] == ["thesis.tex"]


def test_a_hub_model_is_pinned_to_a_commit_and_its_weights_are_not_fetched(prepare, here, hub):
    shutil.copytree(here / "model", hub / "models/org/tiny")
    facts = prepare(model={"uri": "hf://org/tiny"}).facts
    assert facts.download_bytes == (here / "model/model.safetensors").stat().st_size
    assert len(json.loads((here / "runs/run/run.json").read_text())["model"]["fingerprint"]) == 40


def test_the_hubs_refusals_name_the_field_and_the_cure(prepare, here, hub, monkeypatch):
    (shutil.copytree(here / "model", hub / "models/org/gated") / ".gated").write_text("hf_right")
    gated = {"uri": "hf://org/gated"}
    assert "ModelNotFound: model.uri: hf://org/absent" in refusal(prepare, model={"uri": "hf://org/absent"})
    assert "has no revision v9" in refusal(prepare, model=gated | {"revision": "v9"})
    assert "DatasetNotFound: dataset.uri: hf://org/absent" in refusal(prepare, dataset={"uri": "hf://org/absent"})
    assert "Set secrets.huggingFace" in refusal(prepare, model=gated)
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    assert "Give the token in secrets.huggingFace access" in refusal(prepare, model=gated)


def test_a_hub_that_cannot_be_reached_is_worth_retrying(prepare):
    assert refusal(prepare, model={"uri": "hf://org/tiny"}).startswith("HubUnavailable")


def test_a_hub_data_set_is_read_by_split_and_by_file(prepare, here, hub):
    (hub / "datasets/org/words").mkdir(parents=True)
    write_jsonl(hub / "datasets/org/words/train.jsonl", pairs(27))
    write_jsonl(hub / "datasets/org/words/test.jsonl", pairs(9, seed=2))
    facts = prepare(dataset={"uri": "hf://org/words", "eval": {"split": "test[:4]"}}).facts
    assert (facts.rows, facts.eval_rows) == (27, 4)
    prepare(dataset={"uri": "hf://datasets/org/words/train.jsonl"}, output={"uri": "./file"})
    assert tokens_in(here) == tokens_in(here, "file")
    other = {"uri": "./other"}
    assert "dataset.subset, which is nope" in refusal(
        prepare, dataset={"uri": "hf://org/words", "subset": "nope"}, output=other
    )
    assert "Its splits: train, test" in refusal(
        prepare, dataset={"uri": "hf://org/words", "split": "dev"}, output=other
    )
