"""Which prompts are copies of each other, and which only share a pattern."""

import itertools
import json
import os
import random
from pathlib import Path

import pytest

from finetune_trainer.overlap.copies import Groups, seen_among
from finetune_trainer.overlap.fingerprints import FingerprintWriter, batches_in
from tests.support.ticket_rows import tickets, word

CHOOSE = random.Random(0)
ESSAY = " ".join(word(CHOOSE) for _ in range(400))


@pytest.fixture
def fingerprints(tmp_path):
    names = itertools.count()

    def write(prompts):
        """A prompt is a text, or the arguments of `add`."""
        writer = FingerprintWriter(path := tmp_path / str(next(names)))
        for number, each in enumerate(prompts):
            writer.add(*(([each], each) if isinstance(each, str) else each))
            if number % 100 == 99:
                writer.flush()
        writer.close()
        return [path]

    return write


@pytest.mark.parametrize("threads", [20, 3000])
def test_a_threads_follow_ups_are_its_copies_and_no_others(fingerprints, threads):
    rows = tickets(threads)
    found = Groups.of(fingerprints(each["prompt"] for each in rows)).copies
    assert all(rows[first]["thread"] == row["thread"] for first, row in zip(found, rows, strict=True))
    assert len(set(found)) <= threads * 1.02


@pytest.mark.parametrize(
    ("first", "second", "are_copies"),
    [
        ("My account is locked.", "my  account is LOCKED", True),
        ("Hello? My account is locked", "hi again, My account is locked", True),
        ("The parcel for my sister never turned up at all", "The parcle for my sister never turned up at all", True),
        ("我的包裹一直没有送到家里", "你好。我的包裹一直没有送到家里", True),
        ("Моя посылка так и не пришла", "Здравствуйте! Моя посылка так и не пришла", True),
        (f"Ticket 1: {ESSAY}", f"Ticket 2: {ESSAY} Thanks.", True),
        ("What is 12 + 7?", "What is 12 - 7?", False),
        ("What is 12 + 7?", "What is 12 + 9?", False),
        ("My account is locked", f"My account is locked {ESSAY}", False),
        ((["What colour?"], "What colour?", None, [1]), (["What colour?"], "What colour?", None, [2]), False),
        ((["Book a table now"], "a", [{"name": "one"}]), (["Book a table now"], "b", [{"name": "two"}]), False),
        ((["Paris", "France", "And then?"], "Paris"), (["Lima", "Peru", "And then?"], "Lima"), False),
        ("Paris", (["Paris", "France", "And then?"], "Paris"), True),
    ],
)
def test_a_pair(fingerprints, first, second, are_copies):
    others = [each["prompt"] for each in tickets(10)]
    assert (Groups.of(fingerprints([first, second, *others])).copies[1] == 0) == are_copies


@pytest.mark.parametrize("count", [8, 50, 2000])
@pytest.mark.parametrize(
    "make",
    [
        lambda choose: f"What is {choose.randrange(100)} + {choose.randrange(100)}? Answer with only the number.",
        lambda choose: f"{ESSAY}\n\nText: {word(choose)} {word(choose)}\nLabel:",
        lambda choose: f"Translate the word {word(choose)} into French, please.",
    ],
    ids=["sums", "long-instruction", "template"],
)
def test_rows_that_only_share_a_pattern_are_no_copies(fingerprints, make, count):
    choose = random.Random(0)
    prompts = list(dict.fromkeys(make(choose) for _ in range(count)))
    assert len(set(Groups.of(fingerprints(prompts)).copies)) >= 0.98 * len(prompts)


def test_gsm8k_has_no_copies(fingerprints):
    if not (file := Path(os.environ.get("FINETUNE_TEST_DATA", "/nowhere"), "gsm8k-train-1000.jsonl")).exists():
        pytest.skip("FINETUNE_TEST_DATA names no folder with GSM8K")
    questions = [json.loads(line)["question"] for line in file.read_text().splitlines()]
    assert len(set(Groups.of(fingerprints(questions)).copies)) == 1000


def test_a_chain_of_resemblances_does_not_become_one_group(fingerprints):
    words = ESSAY.split()
    found = Groups.of(fingerprints(" ".join(words[start : start + 6]) for start in range(300))).copies
    assert len(set(found)) > 250


def test_a_row_is_seen_if_a_copy_was_trained_on(fingerprints):
    trained = fingerprints(each["prompt"] for each in tickets(30))
    ours = [f"Hello! {tickets(1)[0]['prompt']}", "something that is quite new"]
    assert seen_among(fingerprints(ours), trained).tolist() == [True, False]


def test_the_hashes_that_runs_keep_do_not_change(fingerprints):
    (batch,) = batches_in(fingerprints(["Où est ma commande 42?"]))
    assert batch.to_pylist() == [
        {
            "key": 8550050530506280080,
            "opening": 8550050530506280080,
            "numbers": 303549224,
            "group": 0,
            "size": 21,
            "shingles": [2976569652, 3852086244, 1805489338, 2190726560],
        }
    ]
