"""What the commands have in common in how they answer."""

import json
from enum import StrEnum
from typing import Annotated

import typer


class InputError(Exception):
    """The user's mistake: printed with no traceback, and the command exits 1."""


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--output", "-o", help="With json, standard output has only that.")]


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))
