"""The scorers that compare an answer with the expected one."""

import pytest

from finetune_trainer.run.answers import Answer
from finetune_trainer.run.questions import Question
from finetune_trainer.scoring.built_in import BUILT_IN


@pytest.mark.parametrize(
    ("scorer", "expected", "given", "scores"),
    [
        ("exactMatch", "yes", " yes\n", {"exactMatch": 1}),
        ("exactMatch", "yes", "Yes", {"exactMatch": 0}),
        ("number", "#### 1200", "It is $1,200.00.", {"number": 1}),
        ("number", "-5", "a loss of -$5", {"number": 1}),
        ("number", "12", "pages 10-12", {"number": 1}),
        ("number", "0.5", "about .5", {"number": 1}),
        ("number", "5", "No.5", {"number": 1}),
        ("number", "5", "5, or 6", {"number": 0}),
        ("number", "0", "", {"number": 0}),
        ("number", "1000", "1e3", {"number": 1}),
        ("number", "none", "3", {}),
        ("json", "Sorry, no.", "Sorry, no.", {}),
        ("json", '{"a": 1, "b": [2]}', '{"b":[2.0],"a":1}', {"valid": 1, "exact": 1, "fields/a": 1, "fields/b": 1}),
        ("json", '{"a": 1}', '{"a": true}', {"valid": 1, "exact": 0, "fields/a": 0}),
        ("json", '{"a": null}', "{}", {"valid": 1, "exact": 0, "fields/a": 0}),
        ("json", '{"a": 1}', '{"a": 1, "b": 2}', {"valid": 1, "exact": 0, "fields/a": 1}),
        ("json", '{"a": 1}', '```json\n{"a": 1}\n```', {"valid": 0, "exact": 0, "fields/a": 0}),
        ("json", "[1]", "[NaN]", {"valid": 0, "exact": 0}),
        ("json", "null", "[" * 100_000, {"valid": 0, "exact": 0}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_built_in_scorer(scorer, expected, given, scores):
    found = BUILT_IN[scorer](Question(prompt="", expected=expected), Answer(text=given))
    assert {name.removeprefix("json/"): value for name, value in found.items()} == scores


def test_calls_match_in_any_order_but_not_in_any_number():
    def scores(expected, given):
        calls = [[{"name": name, "arguments": {"x": x}} for name, x in each] for each in (expected, given)]
        question = Question(prompt="", expected="", expected_calls=calls[0])
        return tuple(BUILT_IN["toolCalls"](question, Answer(text="", calls=calls[1])).values())

    assert scores([("a", 1), ("b", 2)], [("b", 2), ("a", 1)]) == (1, 1)
    assert scores([("a", 1), ("a", 2)], [("a", 1), ("a", 1)]) == (1, 0)
    assert scores([("a", 1)], [("a", 1), ("a", 1)]) == (0, 0)
    assert (scores([], []), scores([], [("a", 1)])) == ((1, 1), (0, 0))
