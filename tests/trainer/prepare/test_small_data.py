"""With no `training`, a small data set gets the steps and the rate that it needs, and a stored run keeps its own."""

import json
from pathlib import Path

import pytest
from rich.console import Console

from finetune_api.identity import folder_suffixes
from finetune_api.reasons import JobError
from finetune_cli.display.plan import show_plan
from finetune_operator.planning.choice import Task
from finetune_operator.planning.deepspeed_input import overrides_for
from finetune_operator.planning.plan import make_plan
from tests.support.evaluating import job_named
from tests.support.forked_ranks import outcome_of
from tests.support.preferences import DISTILL, build_teacher, ratings
from tests.support.run_folders import losses
from tests.support.tiny_model import pairs, write_jsonl


@pytest.mark.parametrize(
    ("rows", "batch", "epochs", "rate"),
    [(27, 4, 5, 1e-3), (400, 8, 2, 1e-3), (2000, 16, 1, 5e-4), (3200, 32, None, None)],
)
def test_the_settings_follow_from_the_rows(prepare, here, rows, batch, epochs, rate):
    write_jsonl(here / "train.jsonl", pairs(rows))
    facts = prepare(lora={}).facts
    assert (facts.chosen and (facts.chosen.epochs, facts.chosen.learning_rate)) == (epochs and (epochs, rate))
    assert (facts.global_batch_size, facts.total_steps) == (batch, (epochs or 1) * -(-rows // batch))


@pytest.mark.parametrize(("method", "rate"), [("kto", 1e-4), ("distill", 1e-3)])
def test_kto_and_distill_get_the_same_steps_at_a_rate_of_their_own(prepare, here, method, rate):
    write_jsonl(here / "train.jsonl", ratings(400) if method == "kto" else pairs(400))
    build_teacher(here)
    facts = prepare(lora={}, method=method, distill=DISTILL["distill"] if method == "distill" else None).facts
    assert (facts.global_batch_size, facts.total_steps, facts.chosen.learning_rate) == (8, 100, rate)


@pytest.mark.parametrize(
    "changes",
    [
        {"training": {"epochs": 1}},
        {"training": {"globalBatchSize": 32}},
        {"training": {"maxSteps": 1}},
        {"dataset": {"lossOn": "all"}},
    ],
)
def test_any_length_that_is_set_and_rows_without_answers_keep_the_usual_settings(prepare, changes):
    facts = prepare(lora={}, **changes).facts
    assert (facts.chosen, facts.global_batch_size, facts.total_steps) == (None, 32, 1)


@pytest.mark.parametrize("changes", [{}, {"lora": {}, "training": {"learningRate": 3e-4}}])
def test_a_written_rate_and_that_of_full_tuning_stay(prepare, changes):
    assert prepare(**changes).facts.chosen.to_json() == {"epochs": 5}


def test_training_takes_the_chosen_rate_and_the_card_names_it(here, ranks):
    job = job_named("run", lora={}, training=None, evaluation=None, reporting={"everySteps": 1})
    assert outcome_of(ranks(job)).result.steps == 35
    assert max(losses(Path("runs/run"), "learningRate").values()) == pytest.approx(1e-3)
    assert "0.001, cosine" in Path("runs/run/adapter/README.md").read_text()
    assert json.loads(Path("runs/run/run.json").read_text())["resolved"]["training"]["epochs"] == 5


@pytest.mark.parametrize(
    ("field", "value", "changes"),
    [
        ("training.epochs", 1.0, {"training": {"epochs": 1}}),
        ("training.learningRate", 2e-4, {"training": {"learningRate": 2e-4}}),
        ("dataset.eval.overlap", "keep", {"dataset": {"eval": {"rows": 4, "overlap": "keep"}}}),
        (None, None, {"dataset": {"eval": {"rows": 4, "overlap": "remove"}}}),
    ],
)
def test_a_former_default_that_is_written_out_takes_a_folder_of_its_own(prepare, field, value, changes):
    unset = {"lora": {}, "dataset": {"eval": {"rows": 4}}}
    assert prepare(**unset).folder_suffix is None
    assert prepare(**unset | changes).folder_suffix == (field and folder_suffixes({field: value})[field])


def test_the_plan_says_what_was_chosen_and_why(prepare, job_file, capsys):
    spec, facts = job_file(lora={}).spec, prepare(lora={}).facts
    overrides = overrides_for(spec, None, facts)
    show_plan(Console(soft_wrap=True), Task(spec, facts), overrides, make_plan(spec, facts, overrides))
    shown = capsys.readouterr().out
    assert "5 epochs, a global batch of 4, and a learning rate of 0.001." in shown
    assert "too few steps to learn from" in shown


def test_a_deepspeed_config_must_agree_with_the_chosen_rate(prepare, job_file):
    changes = {"lora": {}, "deepspeed": {"config": {"optimizer": {"type": "AdamW", "params": {"lr": 2e-4}}}}}
    with pytest.raises(JobError, match=r"training\.learningRate"):
        overrides_for(job_file(**changes).spec, None, prepare(**changes).facts)
