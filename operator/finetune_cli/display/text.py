"""Text for a terminal. What comes from pods and statuses is made harmless."""

import sys

from finetune_api.harmless_text import one_line


def sentence(text: str) -> str:
    return one_line(" ".join(text.split()))


def lines_of(text: str) -> str:
    return "\n".join(map(one_line, text.split("\n")))


def print_note(text: str) -> None:
    """On standard error, which leaves standard output to the command's answer."""
    print(lines_of(text), file=sys.stderr)


def aligned(rows: list[list[str]]) -> list[str]:
    cells = [list(map(sentence, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else ending}"
