"""The files that follow training as it goes: metrics.jsonl, the last step made, the baseline and the attempts."""

import json
import os
import threading
import time
from contextlib import suppress

from finetune_api.reasons import JobError
from finetune_api.status.reports import Progress, Report
from finetune_api.times import timestamp
from finetune_trainer.run.checkpoints import CheckpointStore, best_step
from finetune_trainer.run.folder import METRICS, RunFolder, StoredRun
from finetune_trainer.run.records import AttemptEntry, Attempts, Baseline, MetricsLine, Position
from finetune_trainer.runtime.files import write_atomically
from finetune_trainer.runtime.redaction import blanked

_POSITION = "state/position.json"
ATTEMPTS = "state/attempts.json"
_BASELINE = "state/baseline.json"
_UPLOAD_SECONDS = 10
_MOSTATTEMPTS_KEPT = 1000


def parse_metrics(data: bytes | None) -> list[MetricsLine]:
    return [line for text in (data or b"").splitlines() if (line := MetricsLine.if_valid(text))]


def read_metrics(folder: StoredRun) -> list[MetricsLine]:
    return parse_metrics(folder.store.read(METRICS))


def read_position(folder: RunFolder) -> Position:
    return Position.if_valid(folder.store.read(_POSITION)) or Position()  # it is not flushed, so it may be torn


def read_baseline(folder: RunFolder) -> Baseline:
    return folder.read(_BASELINE, Baseline) or Baseline()


class ProgressLog:
    """Rank 0's writer of metrics and steps. For a bucket it uploads in the background, so that no step waits."""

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
            threading.Thread(target=self._upload_periodically, daemon=True).start()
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

    def _upload_periodically(self) -> None:
        without_retries = RunFolder(self._folder.job, patience_seconds=0)
        while True:
            time.sleep(max(_UPLOAD_SECONDS, len(self._uploaded[METRICS]) / 1e5))  # an object is rewritten whole
            with suppress(JobError):  # the next checkpoint meets the same trouble, and deals with it
                self.flush(without_retries)

    def _check_hold(self) -> None:
        if self._folder.is_shared:
            self._folder.check_hold()


def _text(line: MetricsLine) -> str:
    return json.dumps(line.to_json()) + "\n"


def read_attempts(folder: RunFolder) -> list[AttemptEntry]:
    return (Attempts.if_valid(folder.store.read(ATTEMPTS)) or Attempts()).attempts


def with_a_new_attempt(folder: RunFolder) -> list[AttemptEntry]:
    """The attempts, and this one. Call it before the ranks rewind, which forgets how far a vanished pod got."""
    attempts = read_attempts(folder)
    if attempts and attempts[-1].ending is None and attempts[-1].first_step is not None:
        attempts[-1].last_step = max(attempts[-1].last_step or 0, read_position(folder).step)
    return [*attempts, AttemptEntry(attempt=folder.job.holder.attempt, started=timestamp(time.time()))]


def write_attempts(folder: RunFolder, attempts: list[AttemptEntry]) -> None:
    folder.check_hold()
    folder.write(ATTEMPTS, Attempts(attempts=attempts[-_MOSTATTEMPTS_KEPT:]))


def stored_report(folder: RunFolder) -> Report:
    """How far the run has got, told from its folder alone."""
    committed, lines = CheckpointStore(folder).committed_steps(), read_metrics(folder)
    eval_losses = {line.step: line.eval_loss for line in lines if line.eval_loss is not None}
    best = best_step(committed, eval_losses)
    finished = lines and (lines[-1].step == lines[-1].total_steps or folder.store.info("result.json"))
    return Report(
        progress=Progress.model_validate(lines[-1].to_json()) if finished else None,
        latest_checkpoint=committed[0] if committed else None,
        best_checkpoint=best,
        best_eval_loss=None if best is None else eval_losses[best],
        lost_steps=read_position(folder).lost_steps,
    )
