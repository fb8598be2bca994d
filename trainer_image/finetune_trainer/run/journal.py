"""The files that follow training as it goes: metrics.jsonl, the last step made, and the model's baseline."""

import json
import os
import threading
import time
from contextlib import suppress

from pydantic import ValidationError

from finetune_api.reasons import JobError
from finetune_trainer.run.folder import METRICS, RunFolder, StoredRun
from finetune_trainer.run.records import Baseline, MetricsLine, Position
from finetune_trainer.runtime.files import write_atomically
from finetune_trainer.runtime.redaction import blanked

_POSITION = "state/position.json"
_BASELINE = "state/baseline.json"
_UPLOAD_SECONDS = 10


def parse_metrics(data: bytes | None) -> list[MetricsLine]:
    lines = []
    for text in (data or b"").splitlines():
        with suppress(ValidationError):  # a line that a crash cut short
            lines.append(MetricsLine.model_validate_json(text))
    return lines


def read_metrics(folder: StoredRun) -> list[MetricsLine]:
    return parse_metrics(folder.store.read(METRICS))


def read_position(folder: RunFolder) -> Position:
    with suppress(ValidationError):  # it is not flushed, so a power cut may tear it
        return Position.model_validate_json(folder.store.read(_POSITION) or b"{}")
    return Position()


def read_baseline(folder: RunFolder) -> Baseline:
    return folder.read(_BASELINE, Baseline) or Baseline()


class Journal:
    """Rank 0's. In a bucket the files are kept on this machine and uploaded aside, so that no step waits for them."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._uploaded: dict[str, bytes] = {}
        self._uploading = threading.Lock()

    def rewind(self, step: int) -> tuple[list[MetricsLine], int]:
        """Drops what came after `step`, which will be made again. Returns the lines left, and all steps lost so far."""
        folder, position = self._folder, read_position(self._folder)
        self._lost_steps = position.lost_steps + max(0, position.step - step)
        kept = [line for line in read_metrics(folder) if step and line.step <= step]
        (folder.local / _POSITION).parent.mkdir(parents=True, exist_ok=True)
        self.note_step(step)
        write_atomically(folder.local / METRICS, "".join(map(_text, kept)))
        if not folder.is_shared:
            self.flush()
            threading.Thread(target=self._upload_now_and_then, daemon=True).start()
        return kept, self._lost_steps

    def note_step(self, step: int) -> None:
        self._check_hold()
        position = Position(step=step, lost_steps=self._lost_steps)
        write_atomically(self._folder.local / _POSITION, position.model_dump_json(), durable=False)

    def append(self, line: MetricsLine) -> None:
        # Opened first: a newer holder replaces the file, so a line that slips past the check goes to the old one.
        with (self._folder.local / METRICS).open("a", encoding="utf-8") as file:
            self._check_hold()
            file.write(_text(line))
            file.flush()
            os.fsync(file.fileno())

    def write_baseline(self, baseline: Baseline) -> None:
        self._folder.check_hold()
        answers = {blanked(prompt): blanked(answer) for prompt, answer in baseline.answers.items()}
        self._folder.write(_BASELINE, baseline.model_copy(update={"answers": answers}))

    def flush(self, folder: RunFolder | None = None) -> None:
        """Must come before a commit, since a resume trusts the lines up to its checkpoint."""
        folder = folder or self._folder
        if folder.is_shared:
            return
        with self._uploading:
            for name in (METRICS, _POSITION):
                data = (folder.local / name).read_bytes()
                if data != self._uploaded.get(name):
                    folder.check_hold()
                    folder.store.write(name, data)
                    self._uploaded[name] = data

    def _upload_now_and_then(self) -> None:
        impatient = RunFolder(self._folder.job, patience_seconds=0)
        while True:
            time.sleep(max(_UPLOAD_SECONDS, len(self._uploaded[METRICS]) / 1e5))  # an object is rewritten whole
            with suppress(JobError):  # the next checkpoint meets the same trouble, and deals with it
                self.flush(impatient)

    def _check_hold(self) -> None:
        if self._folder.is_shared:
            self._folder.check_hold()


def _text(line: MetricsLine) -> str:
    return json.dumps(line.to_json()) + "\n"
