"""Checkpoints, as all ranks write and check them together. Each rank sums its share of the files."""

from finetune_api.reasons import JobError, Reason
from finetune_api.reports import Layout
from finetune_trainer.checkpoints.store import CheckpointStore
from finetune_trainer.storage.files import files_in
from finetune_trainer.storage.records import CommitMarker, Tally
from finetune_trainer.training.context import Context
from finetune_trainer.training.trainer import ScheduledTrainer


class Checkpoints:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._group = context.group
        self._layout = Layout(stage=context.plan.stage, devices=context.group.size)
        self.store = CheckpointStore(context.folder)

    def newest_whole(self) -> tuple[CommitMarker | None, list[int]]:
        """Also returns the steps of the newer ones, which are not whole."""
        skipped: list[int] = []
        for step in self._group.from_leader(self.store.steps):
            if marker := self.checked(step):
                self._check_layout(marker)
                return marker, skipped
            print(f"Checkpoint step-{step} is not whole, and is passed over.")
            skipped.append(step)
        return None, skipped

    def checked(self, step: int) -> CommitMarker | None:
        marker = self._group.from_leader(lambda: self.store.marker(step))
        if marker is None:
            return None
        if all(self._group.gather(self.store.is_intact(marker, self._ours(sorted(marker.files))))):
            return marker
        self._group.from_leader(lambda: self.store.reject(step))
        return None

    def save(self, trainer: ScheduledTrainer, step: int, tally: Tally) -> None:
        group, staging = self._group, self.store.staging(step)
        group.from_leader(self._context.folder.check_hold)
        staging.mkdir(exist_ok=True)
        trainer.save_state(staging)
        group.barrier()
        names = group.from_leader(lambda: files_in(staging))
        shares = group.gather(self.store.seal_files(step, self._ours(names)))
        files = {name: file for share in shares for name, file in share.items()}
        marker = CommitMarker(step=step, layout=self._layout, tally=tally, files=files)
        group.from_leader(lambda: self.store.commit(marker))

    def _ours(self, names: list[str]) -> list[str]:
        return names[self._group.rank :: self._group.size]

    def _check_layout(self, marker: CommitMarker) -> None:
        saved = marker.layout
        if saved != self._layout and (saved.stage or self._layout.stage):
            raise JobError(
                Reason.CHECKPOINT_LAYOUT_CHANGED,
                f"Checkpoint step-{marker.step} was saved at ZeRO stage {saved.stage} on {saved.devices} devices, and "
                "resumes on no other layout. Set deepspeed.stage and compute to that, or change trigger.",
            )
