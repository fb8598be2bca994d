"""Edits to a model's JSON files. One that an edit leaves as it was keeps its bytes."""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from finetune_api.base import Json


def read_json(path: Path) -> Json:
    """A file that is not there counts as empty."""
    return json.loads(path.read_bytes()) if path.exists() else {}


def write_json(path: Path, content: Json) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


@contextmanager
def edited(path: Path) -> Iterator[Json]:
    before = read_json(path)
    yield (content := copy.deepcopy(before))
    if content != before:
        write_json(path, content)
