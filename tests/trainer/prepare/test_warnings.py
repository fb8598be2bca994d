"""What prepare tells the user, though the job goes on."""

import json

import pytest

from finetune_api.reasons import JobError
from finetune_api.status.warnings import WarningReason
from finetune_trainer.report.run_report import run_report
from finetune_trainer.run.folder import RunFolder
from tests.support.environment import ROOT
from tests.support.local_runs import start
from tests.support.preferences import GRPO
from tests.support.tiny_model import write_jsonl

ROWS = [{"prompt": f"say {number}", "completion": f"{number} done", "id": number} for number in range(40)]
CUTS = {"dataset": {"maxLength": 2048}}  # and so to the tiny model's 128
ENOUGH = {"globalBatchSize": 4}
ASKED, SAID = {"role": "user", "content": "say red"}, {"role": "assistant", "content": "red"}
NOTE = "the parcel came back twice and nobody knows why"
HOLDS_OUT = {"dataset": {"eval": {"rows": 20}}}
BY_LABEL = {"dataset": {"eval": {"rows": 20, "groupBy": "completion"}}}


def labelled(*labels):
    return [{"prompt": f"say {number}", "completion": labels[number % len(labels)]} for number in range(60)]


@pytest.fixture
def warned(preview, here):
    def find(rows=ROWS, dataset=None, training=None, **more):
        write_jsonl(here / "rows.jsonl", rows)
        shown = preview(dataset={"uri": "./rows.jsonl", **(dataset or {})}, training=ENOUGH | (training or {}), **more)
        return {each.reason: each.message for each in shown.warnings}

    return find


def test_a_clean_job_has_none(warned):
    assert warned(dataset={"eval": {"rows": 2}}, training={"epochs": 2}) == {}


@pytest.mark.parametrize(
    ("rows", "changes", "reason", "words"),
    [
        ([row | {"context": "the sea"} for row in ROWS], {}, "UnusedColumns", 'never sees "context"'),
        ([row | {"details": NOTE} for row in ROWS], {}, "UnusedColumns", 'never sees "details"'),
        ([row | {"A": "3", "option_b": "4"} for row in ROWS], {}, "UnusedColumns", '"A", "option_b"'),
        (
            [{"messages": [{"role": "user", "content": "red"}, {"role": "assistant", "content": "red", "ok": False}]}]
            * 40,
            {},
            "UnusedColumns",
            'a flag that changes nothing: "ok"',
        ),
        ([*ROWS * 6, ROWS[0] | {"details": NOTE}], {}, "UnusedColumns", 'never sees "details"'),
        ([{"messages": [ASKED | {"attachments": [NOTE]}, SAID]}] * 40, {}, "UnusedColumns", "messages[].attachments"),
        ([*ROWS, ROWS[0] | {"prompt": ""}], {}, "RowsDropped", "1 with an empty prompt, first ./rows.jsonl line 41"),
        ([*ROWS, ROWS[0] | {"label": False}], {}, "RowsDropped", "1 with a label that marks a bad"),
        ([*ROWS, ROWS[0] | {"prompt": "red " * 200}], CUTS, "RowsDropped", "nothing to learn within the first 128"),
        ([*ROWS, ROWS[0] | {"completion": "red " * 200}], CUTS, "RowsCut", "Cut 1 row to 128 tokens"),
        (
            [*ROWS, ROWS[0] | {"completion": "red<|end|>red"}],
            {},
            "RowsDropped",
            "<|end|> in ./rows.jsonl line 41",
        ),
        (
            ROWS,
            {"dataset": {"eval": {"split": "train[:3]", "overlap": "keep"}}},
            "EvalRowsInTraining",
            "3 of the 3 rows",
        ),
        (ROWS, {"dataset": {"eval": {"split": "train[:3]"}}}, "OverlapRemoved", "first ./rows.jsonl line 1"),
        (ROWS, {"dataset": {"templateArgs": {"enable_thinking": False}}}, "UnusedTemplateArgs", "enable_thinking"),
        (
            [row | {"completion": "4,2"} for row in ROWS],
            {"dataset": {"eval": {"rows": 1}}, "evaluation": {"scorers": [{"type": "number"}]}},
            "UnclearNumbers",
            '"4,2" is read as 4.2',
        ),
        (labelled("red", "blue", "Red"), HOLDS_OUT, "LabelSpellings", '"Red", "red"'),
        (labelled("red", "blue", "cat"), BY_LABEL, "LabelsNotTrained", "that no training row has"),
        (ROWS[:8], {}, "FewSteps", "only 2 steps"),
        (ROWS, {"training": {"learningRate": 0.02}}, "UnusualLearningRate", "is 0.02, where sft without lora"),
        (ROWS, {"training": {"learningRate": 2e-8}}, "UnusualLearningRate", "may learn nothing"),
    ],
)
def test_each_finding_is_one_warning(warned, rows, changes, reason, words):
    found = warned(rows, **changes)
    assert list(found) == [reason]
    assert words in found[reason]


def test_a_column_that_is_derived_from_or_only_repeats_the_row_is_not_unused(warned):
    rows = [row | {"details": NOTE, "question": row["prompt"]} for row in ROWS]
    assert warned(rows, {"derive": {"prompt": "{{ prompt }} {{ details }}"}}) == {}


@pytest.mark.parametrize(
    ("rows", "dataset", "words"),
    [
        (ROWS, {"templateArgs": {"enable_thinkng": False}}, "dataset.templateArgs sets enable_thinkng to false"),
        ([row | {"prompt": "<|end|>red"} for row in ROWS], {}, "set dataset.template to plain"),
    ],
)
def test_what_would_give_a_wrong_result_is_refused(warned, rows, dataset, words):
    with pytest.raises(JobError, match=words):
        warned(rows, dataset)


def test_a_label_of_0_drops_its_row_once_the_user_says_that_it_is_a_verdict(warned):
    rows = [row | {"label": int(row["id"] > 0)} for row in ROWS]
    found = warned(rows, {"derive": {"kto_tag": "{{ label | int > 0 }}"}})
    assert (list(found), "1 with a label that marks a bad" in found["RowsDropped"]) == (["RowsDropped"], True)


def test_grpo_s_rewards_take_any_column_but_the_model_would_miss_a_context(preview, here):
    write_jsonl(here / "rows.jsonl", [row | {"context": "the sea", "solution": NOTE} for row in ROWS])
    [warning] = preview(**GRPO | {"dataset": {"uri": "./rows.jsonl"}}).warnings
    assert 'never sees "context" of' in warning.message


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([{"question": "a", "context": "b", "answer": "c"}], "{prompt: question, input: context}"),
        ([{"messages": [ASKED, SAID]}, ROWS[0]], "it is a promptCompletion row, and the first was a chat row"),
    ],
)
def test_rows_that_cannot_be_read_as_meant_are_refused_with_a_cure(warned, rows, words):
    with pytest.raises(JobError, match=words):
        warned(rows)


def test_a_skipped_file_is_named(preview, here):
    (here / "rows").mkdir()
    write_jsonl(here / "rows/train.jsonl", ROWS)
    (here / "rows/more.xls").write_text("")
    [warning] = preview(dataset={"uri": "./rows"}, training=ENOUGH).warnings
    assert (warning.reason, "more.xls" in warning.message) == ("FilesSkipped", True)


def test_a_topic_that_reads_like_a_split_is_named_unless_it_is_evaluated_on(preview, here):
    (here / "rows").mkdir()
    for name, rows in {"billing": ROWS, "dev-tools": [ROWS[0] | {"prompt": "say"}], "test": ROWS[:1]}.items():
        write_jsonl(here / f"rows/{name}.jsonl", rows)
    [warning] = preview(dataset={"uri": "./rows"}, training=ENOUGH).warnings
    assert "skipped dev-tools.jsonl (by its name, of the split validation)." in warning.message
    assert preview(dataset={"uri": "./rows", "eval": {"split": "validation"}}, training=ENOUGH).warnings == []


def test_with_no_row_left_the_failure_says_why(warned):
    with pytest.raises(JobError, match="all 40 rows were dropped: 40 with an empty prompt"):
        warned([row | {"prompt": ""} for row in ROWS])


def test_prepare_reports_them_each_time_and_the_report_shows_them_as_text(prepare, job_file, here):
    write_jsonl(here / "train.jsonl", [row | {"<b>details": NOTE} for row in ROWS])
    first, again = (prepare(training=ENOUGH).warnings for _ in range(2))
    assert [each.reason for each in first] == ["UnusedColumns"]
    assert again == first
    assert b"never sees &#34;&lt;b&gt;details" in run_report(RunFolder(job_file(training=ENOUGH)), str)


@pytest.mark.long
@pytest.mark.parametrize("command", ["data", "plan", "run"])
def test_each_command_shows_them(here, command):
    changes = {"training": {"maxSteps": 2, "learningRate": 1e-4}}
    assert "Warning FewSteps: The run has only 2 steps" in start(here, "a", [command], **changes).communicate()[1]
    as_json = json.loads(start(here, "a", [command, "-o", "json"], **changes).communicate()[0])
    assert "FewSteps" in [each["reason"] for each in as_json["warnings"]]


def test_the_manual_has_every_warning():
    _reasons, page = (ROOT / "docs/reference/troubleshooting.md").read_text().split("\n## Warnings\n")
    assert [reason for reason in WarningReason if f"| `{reason}` |" not in page] == []


def test_a_group_that_swallows_most_rows_is_named(warned):
    rows = [row | {"thread": "N/A" if row["id"] > 2 else row["id"]} for row in ROWS]
    found = warned(rows, {"eval": {"rows": 12, "groupBy": "thread"}})
    assert "The largest such group has 37 rows, first ./rows.jsonl line 4" in found["OverlapRemoved"]


def test_a_preview_reads_the_suites_too(warned, here):
    write_jsonl(here / "general.jsonl", [{"prompt": "say red"}])
    suites = [{"name": "general", "dataset": {"uri": "./general.jsonl"}}]
    with pytest.raises(JobError, match=r"suites\[0\].*needs a prompt and its answer"):
        warned(**HOLDS_OUT, evaluation={"suites": suites})
