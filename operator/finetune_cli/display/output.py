"""What the commands have in common in how they answer. Text from pods and statuses is made harmless."""

import json
import sys
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

import typer

from finetune_api.harmless_text import one_line
from finetune_api.status.warnings import JobWarning


class InputError(Exception):
    """The user's mistake: printed with no traceback, and the command exits 1."""


class Format(StrEnum):
    """The form of a command's answer."""

    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--output", "-o", help="With json, standard output has only that.")]


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def harmless_line(text: str) -> str:
    return one_line(" ".join(text.split()))


def harmless_lines(text: str) -> str:
    return "\n".join(map(one_line, text.split("\n")))


def print_note(text: str) -> None:
    """On standard error, which leaves standard output to the command's answer."""
    print(harmless_lines(text), file=sys.stderr)


def aligned(rows: list[list[str]]) -> list[str]:
    cells = [list(map(harmless_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def describe_warning(warning: JobWarning) -> str:
    return harmless_line(f"Warning {warning.reason}: {warning.message}")


def print_warnings(warnings: Iterable[JobWarning]) -> None:
    sys.stdout.flush()  # so that they come last where both streams go to one place
    for warning in warnings:
        print(describe_warning(warning), file=sys.stderr)
