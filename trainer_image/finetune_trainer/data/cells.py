"""A cell's value from JSON text, and back to text for a message."""

import ast
import itertools
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any


def decoded(value: Any) -> Any:
    """Lists are often stored as JSON text, and in a CSV file they must be."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def decoded_list(value: Any) -> Any:
    """As `decoded`, and also a list as Python prints it, which is how pandas writes one into a CSV file."""
    if not isinstance(value, str) or not value.lstrip().startswith("["):
        return value
    if isinstance(found := decoded(value), list):
        return found
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval(value.strip())
    return value


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def common_prefix_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))
