"""metrics.jsonl"""

import json
import os
from contextlib import suppress

from pydantic import ValidationError

from finetune_trainer.storage.files import write_atomically
from finetune_trainer.storage.records import MetricsLine
from finetune_trainer.storage.run_folder import RunFolder


def read_metrics(folder: RunFolder) -> list[MetricsLine]:
    lines = []
    with suppress(FileNotFoundError), folder.metrics.open("rb") as file:
        for text in file:
            with suppress(ValidationError):  # a line that a crash cut short
                lines.append(MetricsLine.model_validate_json(text))
    return lines


def rewind_metrics(folder: RunFolder, step: int) -> list[MetricsLine]:
    """Drops the lines after `step`, which will be made again, and returns the rest."""
    kept = [line for line in read_metrics(folder) if line.step <= step]
    folder.check_hold()
    write_atomically(folder.metrics, "".join(map(_text, kept)))
    return kept


def append_metrics(folder: RunFolder, line: MetricsLine) -> None:
    # Opened first: a newer holder replaces the file, so a line that slips past the check goes to the old one.
    with folder.metrics.open("a", encoding="utf-8") as file:
        folder.check_hold()
        file.write(_text(line))
        file.flush()
        os.fsync(file.fileno())


def _text(line: MetricsLine) -> str:
    return json.dumps(line.to_json()) + "\n"
