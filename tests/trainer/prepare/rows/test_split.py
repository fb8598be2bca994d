"""No held-out row has a copy in training, and a row keeps its side as the data grows."""

import json
import random
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

from finetune_api.reasons import JobError
from tests.support.ticket_rows import TEAMS, tickets, write_csv
from tests.support.tiny_model import write_jsonl


def read(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


@pytest.fixture
def split(prepare, here):
    """The prompts that are trained on, those that are held out, and prepare's outcome."""

    def run(data, name="tickets.csv", output="runs", **settings):
        if data:
            write_csv(here / name, data)
        outcome = prepare(dataset={"uri": f"./{name}", "eval": settings}, output={"uri": f"./{output}"})
        sides = (read(f"{output}/run/prepared/{each}questions.jsonl") for each in ("sample/", ""))
        return *([row["prompt"] for row in side] for side in sides), outcome

    return run


def values(rows, prompts, column):
    return [each[column] for each in rows if each["prompt"] in prompts]


def test_threads_stay_whole_unasked_and_every_class_is_on_both_sides(split):
    rows = tickets(100)
    trained, held_out, outcome = split(rows, fraction=0.25)
    assert (len(trained) + len(held_out), outcome.facts.dropped) == (len(rows), 0)
    assert len(held_out) == pytest.approx(len(rows) / 4, rel=0.16)
    assert not set(values(rows, trained, "thread")) & set(values(rows, held_out, "thread"))
    assert set(values(rows, trained, "completion")) == set(values(rows, held_out, "completion")) == set(TEAMS)


def test_a_number_of_rows_is_met_exactly_and_each_is_known_by_its_file_and_line(split):
    rows = tickets(100)
    assert len(split(rows, rows=40)[1]) == 40
    for each in read("runs/run/prepared/questions.jsonl"):
        assert (each["file"], each["prompt"]) == ("./tickets.csv", rows[each["line"] - 2]["prompt"])


@pytest.mark.parametrize("name", ["tickets.csv", "tickets.parquet"])
def test_group_by_keeps_a_customer_on_one_side(split, here, name):
    rows = tickets(100)
    pa.parquet.write_table(pa.Table.from_pylist(rows), here / "tickets.parquet")
    trained, held_out, _ = split(rows if name.endswith("csv") else None, name, fraction=0.25, groupBy="Customer")
    assert len(held_out) == pytest.approx(len(rows) / 4, rel=0.16)
    assert not set(values(rows, trained, "customer")) & set(values(rows, held_out, "customer"))


def test_rows_keep_their_side_as_the_data_grows_and_is_sorted_anew(split):
    earlier, later = tickets(200), tickets(260)
    random.Random(0).shuffle(later)
    trained, held_out, _ = split(earlier, fraction=0.2)
    now_trained, now_held_out, _ = split(later, "later.csv", "later", fraction=0.2)
    assert len(set(trained) & set(now_held_out)) + len(set(held_out) & set(now_trained)) <= 0.02 * len(earlier)


def test_beside_a_held_out_source_its_copies_are_dropped_from_training_and_counted(split, here):
    rows = tickets(40)
    write_csv(here / "held-out.csv", [rows[0] | {"prompt": f"Hi. {rows[0]['prompt']}"}, *tickets(10, seed=1)])
    trained, _, outcome = split(rows, uri="./held-out.csv")
    assert Counter(each["prompt"] for each in rows) - Counter(trained) == Counter(
        each["prompt"] for each in rows if each["thread"] == "T0"
    )
    (found,) = (each for each in outcome.warnings if each.reason == "OverlapRemoved")
    assert found.message.startswith(f"Left out {outcome.facts.dropped} of {len(rows)} training rows")
    assert "first ./tickets.csv line 2" in found.message

    trained, _, outcome = split(None, output="kept", uri="./held-out.csv", overlap="keep")
    assert len(trained) == len(rows)
    assert "EvalRowsInTraining" in [each.reason for each in outcome.warnings]


def test_the_pairs_of_one_prompt_are_held_out_together(prepare, here):
    prompts = [each["prompt"] for each in tickets(60) if each["prompt"].islower() and each["prompt"].isascii()][:20]
    pairs = [{"prompt": each, "chosen": "red", "rejected": other} for each in prompts for other in ("a", "b", "c")]
    write_jsonl(here / "pairs.jsonl", pairs)
    prepare(method="dpo", dataset={"uri": "./pairs.jsonl", "eval": {"rows": 9}})
    assert set(Counter(each["prompt"] for each in read("runs/run/prepared/questions.jsonl")).values()) == {3}


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        (
            {},
            {"groupBy": "threads"},
            r'groupBy is "threads", and .*tickets.csv has no such column.* Did you mean thread',
        ),
        ({"thread": "T"}, {"groupBy": "thread"}, 'has the same value, "T", in every row'),
        ({"thread": " "}, {"groupBy": "thread"}, "has no value in every row"),
        ({"prompt": "Help!"}, {}, r"each of the \d+ rows has the same prompt.*overlap to keep"),
        ({}, {"fraction": None, "uri": "./tickets.csv"}, "every training row is a copy of one of its rows"),
    ],
)
def test_rows_that_cannot_be_split_are_refused_with_the_cure(split, changes, settings, message):
    with pytest.raises(JobError, match=message) as refusal:
        split([each | changes for each in tickets(20)], **{"fraction": 0.2} | settings)
    assert refusal.value.reason == "InvalidDataset"


def test_the_preview_counts_classes_and_copies_and_names_a_prompt_with_two_answers(preview, here):
    rows = tickets(60)
    rows.append(rows[0] | {"prompt": rows[0]["prompt"].title(), "completion": "legal"})
    write_csv(here / "tickets.csv", rows)
    found = preview(dataset={"uri": "./tickets.csv"})
    assert {each.label: each.trained for each in found.classes["exactMatch"]} == Counter(
        each["completion"] for each in rows
    )
    assert found.repeated_rows + found.near_copies == len(rows) - 60
    (disputed,) = found.two_answers
    assert disputed.answers["legal"] == [f"./tickets.csv line {len(rows) + 1}"]
