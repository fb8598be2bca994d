"""Rows that were written for a cloud's tuning service, rearranged into columns of ours."""

from typing import Any, TypeGuard

from finetune_api.base import Json
from finetune_trainer.data.cells import decode_json, without, without_nulls

VENDOR_COLUMNS = frozenset({"contents", "completions", "toolConfig"})
_MAY_BE_NESTED = VENDOR_COLUMNS | {"input", "messages"}


def from_vendor_format(row: Json) -> Json:
    """The row in our columns. A vendor's is told by its shape, so a plain column of the same name is left alone."""
    if _MAY_BE_NESTED.isdisjoint(row):
        return row
    if isinstance(given := row.get("input"), dict) and "messages" in given:  # OpenAI's preference rows
        row = without(row, "input") | given
    if _is_list_of(contents := decode_json(row.get("contents")), "parts") and not row.get("messages"):  # Vertex AI
        row = without(row, "contents") | {"messages": [{"role": "user"} | without_nulls(each) for each in contents]}
    if _is_list_of(scored := row.get("completions"), "completion"):  # its preference rows
        row = without(row, "completions") | _sides(scored, "score", 1, 0, lambda each: each["completion"])
    if isinstance(config := row.get("toolConfig"), dict) and config.get("tools"):  # Bedrock
        row = without(row, "toolConfig") | {"tools": config["tools"]}
    messages = row.get("messages")
    last = messages[-1] if isinstance(messages, list) and messages else None
    if isinstance(last, dict) and _is_list_of(candidates := last.get("candidates"), "preferenceLabel"):  # and its own
        sides = _sides(
            candidates, "preferenceLabel", "preferred", "non-preferred", lambda each: {"role": "assistant"} | each
        )
        row = row | {"messages": row["messages"][:-1]} | sides
    return row


def _sides(answers: list[Json], key: str, better: object, worse: object, as_message: Any) -> Json:
    labels = (("chosen", better), ("rejected", worse))
    return {side: as_message(each) for side, label in labels for each in answers if each.get(key) == label}


def _is_list_of(value: Any, key: str) -> TypeGuard[list[Json]]:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) and key in each for each in value)
