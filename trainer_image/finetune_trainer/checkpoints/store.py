"""The checkpoints of a run folder. One counts only with its commit marker, and is trusted only once it is checked."""

import json
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from finetune_trainer.storage.files import checksum, seal, write_atomically
from finetune_trainer.storage.records import CommitMarker, FileRecord
from finetune_trainer.storage.run_folder import RunFolder

MARKER = "commit.json"


class CheckpointStore:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def path(self, step: int) -> Path:
        return self._folder.checkpoints / f"step-{step}"

    def staging(self, step: int) -> Path:
        return self._folder.staging(f"step-{step}")

    def steps(self) -> list[int]:
        """Of every checkpoint, whole or not; the newest first."""
        matches = (re.fullmatch(r"step-([0-9]+)", path.name) for path in self._folder.checkpoints.glob("step-*"))
        return sorted((int(match[1]) for match in matches if match), reverse=True)

    def marker(self, step: int) -> CommitMarker | None:
        """None unless the checkpoint was committed and its files are there at their sizes."""
        with suppress(FileNotFoundError, NotADirectoryError, ValidationError):
            marker = CommitMarker.model_validate_json((self.path(step) / MARKER).read_bytes())
            sizes_agree = all(
                (self.path(step) / name).stat().st_size == file.size for name, file in marker.files.items()
            )
            if sizes_agree and marker.step == step:
                return marker
        return None

    def committed_steps(self) -> list[int]:
        return [step for step in self.steps() if self.marker(step)]

    def is_intact(self, marker: CommitMarker, names: Iterable[str]) -> bool:
        return all(checksum(self.path(marker.step) / name) == marker.files[name].checksum for name in names)

    def reject(self, step: int) -> None:
        """Its files stay for a person to look at, until the run has passed its step."""
        self._folder.check_hold()
        (self.path(step) / MARKER).rename(self.path(step) / "rejected.json")

    def seal_files(self, step: int, names: Iterable[str]) -> dict[str, FileRecord]:
        records = {}
        for name in names:
            path = self.staging(step) / name
            records[name] = FileRecord(size=path.stat().st_size, checksum=checksum(path))
            seal(path)
        return records

    def commit(self, marker: CommitMarker) -> None:
        write_atomically(self.staging(marker.step) / MARKER, json.dumps(marker.to_json(), indent=2))
        self._folder.commit(self.staging(marker.step), self.path(marker.step))

    def prune(self, *, newest: int, keep: int, best: int | None) -> None:
        older = [step for step in self.steps() if step <= newest]
        kept = {*[step for step in older if self.marker(step)][:keep], best}
        for step in older:
            if step not in kept:
                self._folder.check_hold()
                (self.path(step) / MARKER).unlink(missing_ok=True)  # first, so that half a checkpoint never counts
                shutil.rmtree(self.path(step), ignore_errors=True)


def best_step(committed: Iterable[int], eval_losses: dict[int, float]) -> int | None:
    return min((step for step in sorted(committed) if step in eval_losses), key=eval_losses.__getitem__, default=None)
