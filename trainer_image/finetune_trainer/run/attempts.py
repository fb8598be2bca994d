"""When the ranks were started and how they ended, which metrics.jsonl forgets on every resume."""

import time
from contextlib import suppress

from pydantic import ValidationError

from finetune_api.times import timestamp
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.journal import read_position
from finetune_trainer.run.records import AttemptEntry, Attempts

_NAME = "state/attempts.json"
_MOST_KEPT = 1000


def read_attempts(folder: RunFolder) -> list[AttemptEntry]:
    with suppress(ValidationError):
        return Attempts.model_validate_json(folder.store.read(_NAME) or b"{}").attempts
    return []


def with_a_new_attempt(folder: RunFolder) -> list[AttemptEntry]:
    """Must come before the ranks rewind the journal, which alone knows how far a vanished pod got."""
    attempts = read_attempts(folder)
    if attempts and attempts[-1].ending is None and attempts[-1].first_step is not None:
        attempts[-1].last_step = max(attempts[-1].last_step or 0, read_position(folder).step)
    return [*attempts, AttemptEntry(attempt=folder.job.holder.attempt, started=timestamp(time.time()))]


def write_attempts(folder: RunFolder, attempts: list[AttemptEntry]) -> None:
    folder.check_hold()
    folder.write(_NAME, Attempts(attempts=attempts[-_MOST_KEPT:]))
