"""Checkpoints, as all ranks write and check them together. Each rank sums and moves its share of the files."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor

from finetune_api.catalog.traits import PORTABLE_OPTIMIZERS
from finetune_api.reasons import JobError, Reason
from finetune_api.status.facts import CheckpointLayout
from finetune_api.status.plan import Layout
from finetune_trainer.engines.resharding import Resharding
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.trainer import Resume, ScheduledTrainer
from finetune_trainer.run.checkpoints import CheckpointStore
from finetune_trainer.run.records import CommitMarker, Tally
from finetune_trainer.runtime.files import files_in

logger = logging.getLogger(__name__)


class Checkpoints:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._group = group = context.group
        self._thread, self._thread_group = ThreadPoolExecutor(1), group.for_another_thread()
        self._layout = CheckpointLayout(stage=context.plan.stage, devices=group.size)
        self.store = CheckpointStore(context.folder)
        self.uploads_in_background = not context.folder.is_shared  # to a bucket, while training goes on
        self.saved_step = 0
        self.committed: list[int] = []  # the steps, newest first
        self._saving: tuple[int, Future[None]] | None = None  # the checkpoint that is on its way, with its step
        # The ranks that see the same disk as this one.
        count = group.size if context.folder.is_shared else context.spec.compute.devices_per_node
        self._neighbours = range(group.rank - group.rank % count, group.rank - group.rank % count + count)

    def newest_whole(self) -> tuple[CommitMarker | None, list[int]]:
        """The checkpoint to resume from, and the steps of the newer ones, which are not whole."""
        skipped: list[int] = []
        for step in self._group.from_leader(self.store.steps):
            if marker := self.verified(step):
                self.saved_step = step
                return marker, skipped
            logger.warning(f"Checkpoint step-{step} is not whole, and is passed over.")
            skipped.append(step)
        return None, skipped

    def verified(self, step: int) -> CommitMarker | None:
        marker = self._group.from_leader(lambda: self.store.marker(step))
        if marker is None:
            return None
        needed = self._files_read_here(marker)
        for name in marker.files.keys() - needed:  # DeepSpeed counts every rank's shard, but reads only its own
            (self.store.path(marker) / name).parent.mkdir(parents=True, exist_ok=True)
            (self.store.path(marker) / name).touch()
        if all(self._group.gather(self.store.check(marker, self._our_share(needed)))):
            return marker
        self._group.from_leader(lambda: self.store.reject(marker))
        return None

    def resume(self, trainer: ScheduledTrainer, marker: CommitMarker | None) -> Resume:
        if marker is None:
            return Resume()
        if resharding := self._resharding(marker):
            saved = marker.layout
            logger.info(f"It is from ZeRO stage {saved.stage} on {saved.devices} devices, and is split anew.")
            return Resume(marker.step, load=lambda: resharding.load(trainer))
        folder = self.store.path(marker)
        return Resume(marker.step, folder, lambda: self._context.engine.finish_loading(trainer, folder))

    def load_weights(self, trainer: ScheduledTrainer, marker: CommitMarker) -> None:
        if resharding := self._resharding(marker):
            resharding.load(trainer, weights_only=True)
        else:
            trainer.load_weights(self.store.path(marker))
            self._context.engine.finish_loading(trainer, self.store.path(marker))

    def save(self, trainer: ScheduledTrainer, step: int, tally: Tally) -> None:
        """Writes the files. They are checked, uploaded and committed in a thread, which `finish_saving` waits for."""
        context, group, staging = self._context, self._group, self.store.staging(step)
        group.from_leader(context.folder.check_hold)
        staging.mkdir(parents=True, exist_ok=True)
        trainer.save_state(staging)
        group.barrier()
        names = group.from_leader(lambda: files_in(staging)) if context.folder.is_shared else files_in(staging)
        saving = self._thread.submit(self._secure_and_commit, step, tally.model_copy(deep=True), self._our_share(names))
        self._saving = step, saving

    def has(self, step: int) -> bool:
        """Whether that step's checkpoint is the latest, or on its way."""
        return step in (self.saved_step, self._saving and self._saving[0])

    def is_uploaded(self) -> bool:
        """Raises an upload's error, which the other ranks' threads would wait for in vain."""
        if self._saving and self._saving[1].done():
            self._saving[1].result()
            return True
        return False

    def finish_saving(self) -> bool:
        """Waits for the checkpoint that is on its way. False if there was none."""
        if not self._saving:
            return False
        (step, saving), self._saving = self._saving, None
        saving.result()
        self.saved_step, self.committed = step, sorted({*self.committed, step}, reverse=True)
        if self._group.leads:
            logger.info(f"Saved checkpoint step-{step}")
        return True

    def prune(self, best: int | None) -> None:
        keep = self._context.spec.checkpoints.keep
        self.committed = [step for index, step in enumerate(self.committed) if index < keep or step == best]
        if self._group.leads:
            self.store.prune(newest=self.saved_step, keep=keep, best=best)

    def _secure_and_commit(self, step: int, tally: Tally, names: list[str]) -> None:
        shares = self._thread_group.gather(self.store.secure(step, names))
        files = {name: file for share in shares for name, file in share.items()}
        if self._thread_group.leads_pod:
            self.store.free_scratch(step)

        def commit() -> None:
            self._context.progress_log.flush()
            self.store.commit(CommitMarker(step=step, layout=self._layout, tally=tally, files=files))

        self._thread_group.from_leader(commit)

    def _files_read_here(self, marker: CommitMarker) -> list[str]:
        """On a volume all are checked, since a checkpoint that is damaged for any layout must not count."""
        reader_of = (self._resharding(marker) or self._context.engine).rank_that_reads
        is_shared = self._context.folder.is_shared
        return [name for name in sorted(marker.files) if is_shared or reader_of(name) in (None, *self._neighbours)]

    def _our_share(self, names: list[str]) -> list[str]:
        return names[self._neighbours.index(self._group.rank) :: len(self._neighbours)]

    def _resharding(self, marker: CommitMarker) -> Resharding | None:
        """None if the checkpoint can be loaded as it is."""
        context, saved = self._context, Layout.of(marker.layout.stage, marker.layout.devices)
        if context.engine.resumes_as_saved(saved, marker.files, context.device.precision):
            return None
        if (optimizer := context.spec.training.optimizer) not in PORTABLE_OPTIMIZERS:
            raise JobError(
                Reason.CHECKPOINT_LAYOUT_CHANGED,
                f"Checkpoint step-{marker.step} was saved at ZeRO stage {marker.layout.stage} on {saved.devices} "
                f"devices, and training.optimizer {optimizer} resumes on no other layout or precision. Set "
                "deepspeed.stage and compute to that, or change trigger.",
            )
        return Resharding(
            marker, self.store.path(marker), context.engine, context.group, context.device.name, context.channel.beat
        )
