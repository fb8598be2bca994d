"""The scorers that compare an answer with the expected one. Each gives a row's metrics, less those that it lacks."""

import json
import re
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from finetune_api.base import Json
from finetune_api.spec.metrics import JSON_FIELD
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.questions import Question
from finetune_trainer.scoring.numbers import are_the_same, number_in

RowScores = dict[str, float]
NO_JSON = object()
# A hyphen after a letter or a digit is no sign, as in 10-12.
_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:[0-9]+(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+)(?:[eE][-+]?[0-9]{1,3}\b)?")


def exact_match(question: Question, answer: Answer) -> RowScores:
    if question.expected_calls:  # whose text is the template's
        return {"exactMatch": tool_calls(question, answer)["toolCalls/exact"]}
    return {"exactMatch": float(answer.text.strip() == (question.expected or "").strip())}


def json_values(question: Question, answer: Answer) -> RowScores:
    expected, given = json_in(question.expected or ""), json_in(answer.text)
    if expected is NO_JSON:
        return {}
    scores = {"json/valid": float(given is not NO_JSON), "json/exact": float(are_equal(expected, given))}
    for key, value in expected.items() if isinstance(expected, dict) else ():
        scores[JSON_FIELD + key] = float(isinstance(given, dict) and key in given and are_equal(value, given[key]))
    return scores


def number(question: Question, answer: Answer) -> RowScores:
    if question.version == 1:  # its run was scored so, and keeps its scores
        last = _last_run_of_digits(question.expected or "")
        return {} if last is None else {"number": float(_last_run_of_digits(answer.text) == last)}
    expected, given = number_in(question.expected or ""), number_in(answer.text)
    return {} if expected is None else {"number": float(given is not None and are_the_same(expected, given))}


def tool_calls(question: Question, answer: Answer) -> RowScores:
    """Compares the calls, in any order. A row that expects no call is right if the answer makes none."""
    expected, unmatched = question.expected_calls, list(answer.calls)
    names = Counter(each["name"] for each in expected) == Counter(each["name"] for each in answer.calls)
    for call in expected:
        if matching := [index for index, each in enumerate(unmatched) if _is_the_same_call(call, each)]:
            del unmatched[matching[0]]
    return {"toolCalls/name": float(names), "toolCalls/exact": float(names and not unmatched)}


BUILT_IN: dict[str, Callable[[Question, Answer], RowScores]] = {
    "exactMatch": exact_match,
    "json": json_values,
    "number": number,
    "toolCalls": tool_calls,
}


def _last_run_of_digits(text: str) -> Decimal | None:
    numbers = _NUMBER.findall(text.replace(",", "").replace("$", "").replace("\N{MINUS SIGN}", "-"))
    return Decimal(numbers[-1]) if numbers else None


def json_in(text: str) -> Any:
    """The whole text must be JSON, as for the program that will read it."""

    def refuse(name: str) -> None:
        raise ValueError(name)

    try:
        return json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError):
        return NO_JSON


def are_equal(first: Any, second: Any) -> bool:
    """Whether two JSON values are equal: 1 is 1.0, and is not true."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(are_equal(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(are_equal, first, second))
    return isinstance(first, bool) == isinstance(second, bool) and bool(first == second)


def _is_the_same_call(first: Json, second: Json) -> bool:
    return first["name"] == second["name"] and are_equal(first["arguments"], second["arguments"])
