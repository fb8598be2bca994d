"""A cell's value from JSON text, and back to text for a message."""

import ast
import json
from contextlib import suppress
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


def shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)[:80]
