"""pydantic's complaints about a spec, in the user's terms."""

import json

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from finetune_api.base import Json
from finetune_api.reasons import did_you_mean
from finetune_api.validation.crd import object_schema

EMPTY_LORA = (
    "spec.lora: nothing follows it, so every weight would train. "
    "Write `lora: {}` for an adapter with the defaults, or remove the line."
)


def describe_errors(error: ValidationError) -> list[str]:
    """One line a field: a union type complains once for each of its members."""
    by_field: dict[str, str] = {}
    for detail in error.errors():
        field, problem = _describe(detail)
        by_field.setdefault(field, problem)
    return [f"{field}: {problem}" for field, problem in by_field.items()]


def _describe(detail: ErrorDetails) -> tuple[str, str]:
    field = "spec"
    schema: Json = object_schema()["properties"]["spec"]
    for part in detail["loc"]:
        if isinstance(part, int):
            field, schema = f"{field}[{part}]", schema["items"]
        elif part in schema.get("properties", {}):
            field, schema = f"{field}.{part}", schema["properties"][part]
        elif detail["type"] == "extra_forbidden":
            return f"{field}.{part}", f"unknown field.{_cure_for_unknown(part, detail['input'], schema['properties'])}"

    meaning = schema.get("description", "")
    if detail["type"] == "missing":
        return field, f"required. {meaning}"
    value = json.dumps(detail["input"], default=str, ensure_ascii=False)[:100]
    if "pattern" in schema and "type" not in schema:
        return field, f"{value} is no quantity; write it like {'4 or 500m' if field.endswith('cpu') else '80Gi'}."
    if detail["type"] == "string_type" and not isinstance(detail["input"], dict | list):
        return field, f"{value} is no text; put it in quotes."
    if detail["type"] in ("model_type", "dict_type"):
        fields = f" of {', '.join(schema['properties'])}" if "properties" in schema else ""
        return field, f"{value} should be a mapping{fields}."
    return field, f"{value} is refused. {detail['msg']}."


def _cure_for_unknown(name: str, value: object, known: Json) -> str:
    if homes := [section for section, schema in known.items() if name in schema.get("properties", {})]:
        return f" It belongs under {' or '.join(homes)}."
    cure = did_you_mean(name, known) or f" Known: {', '.join(known)}."
    return cure + " If it is the rest of a text with a comma, put that text in quotes." * (value is None)
