"""The `number` scorer reads a number however it is written."""

import json

import pytest

from finetune_trainer.run.answers import Answer
from finetune_trainer.run.questions import Question
from finetune_trainer.scoring.built_in import BUILT_IN
from finetune_trainer.scoring.numbers import ambiguities_in, number_in
from tests.support.environment import ROOT

GSM8K = ROOT.parent / "shared/data/gsm8k-test-200.jsonl"


def score(expected, given, **more):
    return BUILT_IN["number"](Question(prompt="", expected=expected, **more), Answer(text=given))["number"]


@pytest.mark.parametrize(
    ("expected", "given"),
    [
        ("1/2", "1/2"),
        ("1/2", "0.5"),
        ("2,5 EUR", "2,50 EUR"),
        ("2 602", "2602"),
        ("2\N{NARROW NO-BREAK SPACE}602,5", "2'602.50"),
        ("1234,50", "1.234,50"),
        ("1234567", "12,34,567"),
        ("6*12 = 72\n#### 72", "72 clips, in all."),
        ("#### -3", r"\boxed{-3}"),
        ("1234", "$1,234.00"),
        ("13.2", "13.20%"),
        ("#### 72", "#### 72\nQ: 5+4\n#### 9"),
        ("72", "#### 72 (6 boxes of 12)"),
        ("72", "#### 1. Count the boxes\nThere are 6 of 12, so 72."),
        ("72", "So \\boxed{72}, after 2 steps.\nQuestion: 5+4\n\\boxed{9}"),
        ("72", r"First \boxed{6}, and at last \boxed{72 \text{ clips}}"),
        ("72", r"\boxed{72 clips}"),
        ("72", r"\boxed{x = 72}"),
        ("72", '{"answer": 72}'),
        ("72", "To answer this, take 6 boxes of 12 (72)."),
        ("-5", "\N{EN DASH}5"),
        ("42", "\N{ARABIC-INDIC DIGIT FOUR}\N{ARABIC-INDIC DIGIT TWO}"),
        ("30", "30 m^2"),
        ("30", "30 m\N{SUPERSCRIPT TWO}"),
        ("30", "30 m2"),
        ("30", r"\boxed{30\,\text{cm}^2}"),
        ("2.5", "2\N{VULGAR FRACTION ONE HALF} cups"),
        ("2.5", "2 1/2"),
        ("2.5", r"It takes $2\frac{1}{2}$ cups."),
        ("5", r"Take $\frac{1}{2}$ of 10, which is 5."),
        ("7", "It was $5 and is now $7."),
        ("1500", "1.5 \N{MULTIPLICATION SIGN} 10\N{SUPERSCRIPT THREE}"),
        ("1500", r"\boxed{1.5 \times 10^{3}}"),
        ("1024", "2^10"),
        ("0.1", r"\boxed{\frac{1}{10}}"),
        (r"2\sqrt{2}", r"\boxed{\sqrt{8}}"),
        (r"\frac{\pi}{2}", r"It is \(\frac{1}{2}\pi\)."),
        ("3:45", "At 3:45."),
    ],
)
def test_the_same_number_scores_1(expected, given):
    assert score(expected, given) == 1


@pytest.mark.parametrize(
    ("expected", "given"),
    [
        ("1/4", "3/4"),
        (r"\boxed{\frac{2}{3}}", r"\boxed{\frac{1}{3}}"),
        ("-1/2", "1/2"),
        ("4,2", "42"),
        ("2 602", "9 602"),
        ("#### -3", "3"),
        (r"\boxed{1{,}500}", r"\boxed{7{,}500}"),
        ("30 m^2", "12 m^2"),
        ("0.0000001", "0.0000002"),
        ("12345678901234567890", "12345678901234567891"),
        ("1/3", "0.33"),
        (r"2\sqrt{2}", r"3\sqrt{2}"),
        (r"\boxed{2x+1}", r"\boxed{5x+1}"),
        (r"\boxed{2\pi}", "2"),
        ("3:45", "4:45"),
        ("2024-03-05", "2023-03-05"),
        ("1", "1/0"),
        ("1", "1" * 100_000),
        ("1", "1," * 50_000 + "1"),
        ("1", r"\boxed{" * 5000 + "2"),
        ("1", "9" * 390 + "^99"),
    ],
    ids=lambda text: text[:24],
)
def test_another_number_scores_0(expected, given):
    assert score(expected, given) == 0


def test_a_stored_run_keeps_its_scores():
    assert (score("1/4", "3/4", version=1), score("1/2", "0.5", version=1)) == (1, 0)


def test_expected_answers_that_may_be_misread_are_named():
    clear = ["72", "1/2", "2 602", "2,5 EUR", "6*12 = 72\n#### 72", "Of the 6 boxes, each has 12, so there are 72."]
    assert list(ambiguities_in([*clear, "4,2", "10-12", "5 million", "1.500"])) == [
        '"4,2" is read as 4.2, but may be two numbers',
        '"10-12" is read as 12, but has several numbers',
        '"5 million" is read as 5, but has a word for its scale',
        '"1.500" is read as 1.5, but other rows have a decimal comma',
    ]
    assert list(ambiguities_in(["1.500", "1,500", "2.5"])) == []


@pytest.mark.skipif(not GSM8K.exists(), reason="the shared data is absent")
def test_number_reads_every_answer_of_gsm8k():
    answers = [json.loads(line)["answer"] for line in GSM8K.read_text().splitlines()]
    assert [number_in(each).value for each in answers] == [
        int(each.split("####")[1].replace(",", "")) for each in answers
    ]
