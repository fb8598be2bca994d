"""Small conversions of a row's values and column names, which every step of a row's way needs."""

import ast
import itertools
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from finetune_api.base import Json


def decode_json(value: Any) -> Any:
    """The value that a JSON text holds, or else the cell as it is. A CSV file can hold a list only so."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def decode_list(value: Any) -> Any:
    """As `decode_json`, and also a list as Python prints it, which is how pandas writes one into a CSV file."""
    if not isinstance(value, str) or not value.lstrip().startswith("["):
        return value
    if isinstance(found := decode_json(value), list):
        return found
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval(value.strip())
    return value


@lru_cache(maxsize=1024)
def normalized_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def common_prefix_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))


def json_text(value: Any) -> str:
    """JSON as a model should read it, with no escapes for what is not ASCII."""
    return json.dumps(value, ensure_ascii=False, default=str)


def without(mapping: Json, *keys: str) -> Json:
    return {key: value for key, value in mapping.items() if key not in keys}


def without_nulls(mapping: Json) -> Json:
    """A table fills the keys that a mapping lacks with null."""
    return {key: value for key, value in mapping.items() if value is not None}


def is_missing(value: Any) -> bool:
    return value is None or value != value  # pandas writes a missing value as NaN


def without_nested_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nested_nulls(item) for key, item in value.items() if item is not None}
    return [without_nested_nulls(item) for item in value] if isinstance(value, list) else value
