"""Runs the CRD's own CEL rules, so that nothing that repeats the API server's verdict can disagree with it."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_strings

from finetune_api.base import Json


def broken_rules(field: str, schema: Json, value: Any) -> Iterator[str]:
    for rule in schema.get("x-kubernetes-validations", []):
        if _evaluate(rule["rule"], value) is not True:
            message = rule.get("message") or _evaluate(rule["messageExpression"], value)
            yield f"{field}: {message}." if field else f"{message}."
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from broken_rules(f"{field}[{index}]", schema["items"], item)
    elif isinstance(value, dict):
        for name, child in schema.get("properties", {}).items():
            if name in value:
                yield from broken_rules(f"{field}.{name}".lstrip("."), child, value[name])


def _evaluate(expression: str, value: Any) -> Any:
    return _compiled(expression).eval(data={"self": value}).value()


@cache
def _compiled(expression: str) -> Any:
    return _environment().compile(expression)


@cache
def _environment() -> Any:
    return cel.NewEnv(variables={"self": cel.Type.DYN}, extensions=[ext_strings.ExtStrings()])
