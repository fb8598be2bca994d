"""KTO: its rows, and its losses beside those of TRL's own trainer with one micro batch a step."""

import re

import pytest
import yaml

from finetune_api.reasons import JobError
from tests.support.evaluating import complete, job_named, rows_of, scores_of
from tests.support.local_runs import finish, start
from tests.support.preferences import KTO, kto_with_plain_trl, write_inputs
from tests.support.run_folders import losses, method_metric
from tests.support.tiny_model import write_jsonl

ROWS = {"uri": "./rows.jsonl", "eval": None}
TRAINING = {"globalBatchSize": 5, "maxSteps": 4, "learningRate": 0.004}
ZERO_3 = {"compute": {"devicesPerNode": 2, "microBatchSize": 1}, "deepspeed": {"stage": 3}}


@pytest.fixture(autouse=True)
def _inputs(here):
    write_inputs(here)


@pytest.mark.parametrize(
    "layout",
    [
        ZERO_3,
        pytest.param({"lora": {}}, marks=pytest.mark.long),
        pytest.param({"compute": {"devicesPerNode": 2, "microBatchSize": 2}}, marks=pytest.mark.long),
    ],
)
def test_any_layout_has_the_losses_and_the_kl_term_of_plain_trl(here, layout):
    """Of the 20 rows 15 are good, so TRL is given the weights that the job finds by itself."""
    run = start(here, "kto", **KTO, training=TRAINING, **layout)
    settings = {"desirable_weight": 2 / 3, "undesirable_weight": 2, "lora": "lora" in layout}
    of_trl, kl = kto_with_plain_trl(str(here / "model"), TRAINING, here / "trl", **settings)
    result, folder = finish(run), here / "runs/kto"
    assert losses(folder) == pytest.approx(of_trl, abs=1e-4)
    assert method_metric(folder, "kl") == pytest.approx(kl, abs=1e-3)
    assert max(kl.values()) > 0.1 or "lora" in layout  # whose KL term stays at 0 for so few steps
    assert result["baseEvalLoss"] == pytest.approx(0.5, abs=1e-5)


def test_a_resumed_run_has_the_same_losses_and_only_good_answers_are_expected(ranks, here):
    def job(name):
        return job_named(name, **KTO, training=TRAINING | {"maxSteps": 6}, reporting={"everySteps": 1})

    outcome = complete(ranks, job("whole"))
    ranks(job("stopped"), STOP_AFTER_STEP="2")
    assert max(losses(here / "runs/stopped")) < 6
    ranks(job("stopped"))
    assert losses(here / "runs/stopped") == losses(here / "runs/whole")
    assert [row["line"] for row in rows_of("whole")] == [2, 3, 4, 6, 7, 8]
    assert scores_of(outcome)["exactMatch"].rows == 6


def test_only_the_last_answer_is_learned_and_a_row_with_no_mark_is_left_out(preview, here):
    turns = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, "abcd", strict=True)]
    marks = ["\N{THUMBS UP SIGN}", " Down", 0, None, ""]
    write_jsonl(here / "rows.jsonl", [{"messages": turns, "vote": each} for each in marks])
    shown = preview(method="kto", dataset=ROWS | {"columns": {"label": "vote"}})
    assert (shown.rows, shown.dropped) == (3, 2)
    assert all(each.trained.count("<|end|>") == 1 for each in shown.examples)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"prompt": "a", "completion": "b", "vote": 1}], 'no "label".*Name that column in dataset.columns.label'),
        ([{"prompt": "a", "completion": "b", "label": 4}], r'has 4 for "label".*row\["label"\] \| float >= 4'),
        ([{"prompt": "a", "chosen": "b", "rejected": "c"}], "Use method dpo"),
        ([{"text": "a", "label": True}], "is a plain text"),
        ([{"prompt": "a", "completion": "b", "label": True}] * 2, "all 2 training rows are marked good"),
    ],
)
def test_prepare_refuses_rows_that_kto_cannot_learn_from(prepare, here, rows, message):
    write_jsonl(here / "rows.jsonl", rows)
    with pytest.raises(JobError, match=message):
        prepare(method="kto", dataset=ROWS)


GOOD_MARKS = ["\N{THUMBS UP SIGN}\U0001f3fd", "\N{THUMBS UP SIGN}\ufe0f", "+1", "Y", " Thumbs_Up"]
BAD_MARKS = ["\N{THUMBS DOWN SIGN}\U0001f3fb", "Down", "dislike", "no", -1, "negative"]


def write_marked(here, marks, column="thumb"):
    rows = [{"prompt": f"say {n}", "completion": "red", column: each} for n, each in enumerate(marks)]
    write_jsonl(here / "rows.jsonl", rows)


def test_the_preview_shows_each_mark_as_it_was_read_and_sft_drops_the_same_bad_rows(preview, here):
    write_marked(here, GOOD_MARKS + BAD_MARKS)
    rows = ROWS | {"columns": {"label": "thumb"}}
    shown = preview(method="kto", dataset=rows)
    assert (shown.rows, shown.good_rows, shown.examples[0].is_good) == (11, 5, True)
    shown = preview(dataset=rows)
    assert (shown.rows, shown.dropped, shown.good_rows) == (5, 6, None)


def test_sft_refuses_a_thumb_down_that_may_be_a_class(preview, here):
    write_marked(here, ["up", "down"], "label")
    with pytest.raises(JobError, match="may mark a bad answer or be a class"):
        preview(dataset=ROWS)


@pytest.mark.parametrize("method", ["kto", "sft"])
def test_the_cure_for_a_scale_works_as_it_is_written(preview, here, method):
    write_marked(here, ["5", "2", "", "4", None, 0], "Star rating?")
    with pytest.raises(JobError, match="where a mark is needed") as refusal:
        preview(method=method, dataset=ROWS | {"columns": {"label": "Star rating?"}})
    derive = yaml.safe_load(re.search(r"derive to (.*)\.$", refusal.value.message)[1])
    shown = preview(method=method, dataset=ROWS | {"derive": derive})
    assert (shown.rows, shown.good_rows) == ((4, 2) if method == "kto" else (4, None))


def test_the_preview_refuses_rows_of_one_kind_as_prepare_does(preview, here):
    write_marked(here, ["up"] * 3, "label")
    with pytest.raises(JobError, match="all 3 training rows are marked good"):
        preview(method="kto", dataset=ROWS)
