"""The checkpoints of a run folder. One counts only with its commit marker, and is trusted only once it is checked.

On a volume a checkpoint is renamed into place. A bucket cannot rename, so there each attempt uploads to a subfolder of
its own, which the marker names: a writer that was replaced can then spoil nothing.
"""

import re
import shutil
from pathlib import Path

from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.records import CommitMarker, FileRecord
from finetune_trainer.runtime.files import checksum, sync_to_disk, write_atomically
from finetune_trainer.stores.base import join
from finetune_trainer.stores.transfers import download_files, upload_files

_MARKER = "commit.json"


class CheckpointStore:
    """Saves, finds, checks and prunes the checkpoints of a job's run folder."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._store = folder.store
        self._subfolder = "" if folder.is_shared else str(folder.job.holder)

    def path(self, marker: CommitMarker) -> Path:
        """Where its files are on this machine, once `check` has passed."""
        return self._folder.local / _name(marker.step, marker.subfolder)

    def staging(self, step: int) -> Path:
        return self._folder.staging(f"step-{step}")

    def steps(self) -> list[int]:
        """The step of every checkpoint, whole or not, the newest first."""
        matches = (re.fullmatch(r"step-([0-9]+)", name) for name in self._store.entries("checkpoints"))
        return sorted((int(match[1]) for match in matches if match), reverse=True)

    def marker(self, step: int) -> CommitMarker | None:
        """None unless the checkpoint was committed and its files are there at their sizes."""
        if marker := CommitMarker.if_valid(self._store.read(_name(step, _MARKER))):
            sizes = {name: info.size for name, info in self._store.files(_name(step, marker.subfolder)).items()}
            if marker.step == step and all(sizes.get(name) == file.size for name, file in marker.files.items()):
                return marker
        return None

    def committed_steps(self) -> list[int]:
        return [step for step in self.steps() if self.marker(step)]

    def check(self, marker: CommitMarker, names: list[str]) -> bool:
        """Brings those files to this machine, and says whether they are the ones that were saved."""
        sizes, source = {name: marker.files[name].size for name in names}, _name(marker.step, marker.subfolder)
        download_files(self._store, sizes, self.path(marker), "fetching checkpoint", source)
        return all(checksum(self.path(marker) / name) == marker.files[name].checksum for name in names)

    def reject(self, marker: CommitMarker) -> None:
        """Uncommits a checkpoint. Its files stay for a person to look at, until the run has passed its step."""
        self._folder.check_hold()
        self._folder.write(_name(marker.step, "rejected.json"), marker)
        self._store.remove(_name(marker.step, _MARKER))

    def secure(self, step: int, names: list[str]) -> dict[str, FileRecord]:
        """Puts staged files where a lost pod cannot take them along."""
        staging = self.staging(step)
        records = {name: FileRecord.of(staging / name) for name in names}
        if self._folder.is_shared:
            for name in names:
                sync_to_disk(staging / name)
        else:
            upload_files(staging, names, self._store, _name(step, self._subfolder), "saving checkpoint")
        return records

    def commit(self, marker: CommitMarker) -> None:
        marker = marker.model_copy(update={"subfolder": self._subfolder})
        if self._folder.is_shared:
            write_atomically(self.staging(marker.step) / _MARKER, marker.model_dump_json(indent=2, exclude_none=True))
            self._folder.put(self.staging(marker.step), _name(marker.step))
        else:
            self._folder.check_hold()
            self._folder.write(_name(marker.step, _MARKER), marker)

    def free_scratch(self, step: int) -> None:
        if not self._folder.is_shared:
            for copy in (self.staging(step), self._folder.local / "checkpoints"):
                shutil.rmtree(copy, ignore_errors=True)

    def prune(self, *, newest: int, keep: int, best: int | None) -> None:
        older = [step for step in self.steps() if step <= newest]
        kept = {*[step for step in older if self.marker(step)][:keep], best}
        for step in older:
            if step not in kept:
                self._folder.check_hold()
                self._store.remove(_name(step, _MARKER))  # first, so that half a checkpoint never counts
                self._store.remove(_name(step))


def best_step(committed: list[int], eval_losses: dict[int, float]) -> int | None:
    return min((step for step in sorted(committed) if step in eval_losses), key=eval_losses.__getitem__, default=None)


def _name(step: int, inner: str = "") -> str:
    return join("checkpoints", f"step-{step}", inner)
