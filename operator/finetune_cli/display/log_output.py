"""Prints lines of logs as they come: each behind its source, or all as one JSON list."""

import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.style import Style

from finetune_api.harmless_text import one_line
from finetune_api.protocol.replies import LogLine
from finetune_cli.display.output import Format

Show = Callable[[LogLine], None]
_COLOURS = [Style(color=name) for name in ("cyan", "green", "yellow", "magenta", "blue")]


@contextmanager
def log_output(output: Format) -> Iterator[Show]:
    console, count = Console(), 0
    in_colour = console.color_system is not None and not console.no_color

    def as_text(line: LogLine) -> None:
        source = f"[{one_line(line.source)}]"
        if in_colour:  # not through the console, which is slow for a million lines
            source = _COLOURS[zlib.crc32(source.encode()) % len(_COLOURS)].render(source)
        print(source, one_line(line.text), flush=True)

    def as_json(line: LogLine) -> None:
        nonlocal count
        print("," if count else "[", json.dumps(line.to_json()), sep="", flush=True)
        count += 1

    try:
        yield as_json if output == Format.JSON else as_text
    finally:
        if count:
            print("]")
    if output == Format.JSON and not count:
        print("[]")
