"""The reference of DPO and KTO: the log-probabilities that the model gives each row before its first step.

They are computed once and kept with the run, so no second model is held, and a resumed run has the same reference.
"""

import io
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from finetune_api.reasons import JobError, Reason
from finetune_api.spec.uris import join_uri
from finetune_api.status.facts import Facts
from finetune_trainer.data.micro_batches import FILLER, MicroBatcher
from finetune_trainer.data.schedule import Schedule
from finetune_trainer.data.tokens.token_files import EVAL_FILE, TRAIN_FILE, row_lengths
from finetune_trainer.devices.group import Group
from finetune_trainer.loop.errors import StopRequested, diverged
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.runtime.channel import AgentChannel

logger = logging.getLogger(__name__)

_FILE = "state/reference.npy"
_PRINT_SECONDS = 30
Table = NDArray[np.float32]  # two scores for each training row, and then each evaluation row; NaN if unknown


@dataclass(frozen=True)
class ReferenceScores:
    folder: RunFolder
    facts: Facts
    schedule: Schedule
    group: Group

    def load_or_compute(
        self, steps_done: int, score: Callable[[list[int]], Table], batcher: MicroBatcher, channel: AgentChannel
    ) -> Table:
        """`score` asks the model about rows of the table. What a stopped attempt has scored is not scored again."""
        group, paths = self.group, [self.folder.prepared / name for name in (TRAIN_FILE, EVAL_FILE)]
        lengths = np.concatenate([row_lengths(path) for path in paths if path.exists()])
        table = group.from_leader(lambda: self._read(len(lengths)))
        missing = np.flatnonzero(self._needed(len(lengths)) & np.isnan(table).any(axis=1))
        if len(missing) and steps_done:
            raise JobError(
                Reason.OUTPUT_CONFLICT,
                f"{join_uri(self.folder.uri, _FILE)} is gone or damaged, and the checkpoint cannot go on without it. "
                "Put it back, or change trigger to train from the start.",
            )

        size, saved_at, printed_at = self.facts.global_batch_size, time.monotonic(), -float("inf")
        for start in range(0, len(missing), size):
            if group.leads and time.monotonic() - printed_at > _PRINT_SECONDS:
                logger.info(f"Scoring the rows with the reference model: {len(missing) - start:,} left")
                printed_at = time.monotonic()
            ours = []
            for batch in batcher.micro_batches(missing[start : start + size].tolist(), lengths):
                ours.append((batch, score(batch)))
                channel.beat()
            for batch, scores in (each for share in group.gather(ours) for each in share if each[0] != [FILLER]):
                if not np.isfinite(scores).all():
                    raise diverged("The reference model's log-probabilities are not finite", 0)
                table[batch] = scores

            overdue = time.monotonic() - saved_at >= self.folder.job.spec.checkpoints.every_minutes * 60
            stop_votes, save_votes = group.gather_numbers(channel.should_stop(), overdue)
            if any(stop_votes) or any(save_votes) or start + size >= len(missing):
                group.from_leader(lambda: self._write(table))
                saved_at = time.monotonic()
            if any(stop_votes):
                raise StopRequested
        return table

    def _needed(self, rows: int) -> NDArray[np.bool_]:
        """A short run sees few of the rows."""
        needed = np.zeros(rows, dtype=bool)
        needed[self.facts.rows :] = True
        for step in range(1, self.facts.total_steps + 1):
            needed[self.schedule.rows_of(step)] = True
            if step % self.schedule.steps_per_epoch == 0 and needed.all():
                break
        return needed

    def _read(self, rows: int) -> Table:
        try:
            table: Table = np.load(io.BytesIO(self.folder.store.read(_FILE) or b""))
            return table.reshape(rows, 2)
        except (ValueError, EOFError):
            return np.full((rows, 2), np.nan, dtype=np.float32)

    def _write(self, table: Table) -> None:
        np.save(file := io.BytesIO(), table)
        self.folder.check_hold()
        self.folder.store.write(_FILE, file.getvalue())
