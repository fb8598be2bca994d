"""Whether a run that is published takes output.alias. docs/guides/publishing.md has the same as a table."""

import logging

from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.run.alias_history import is_reverting, was_published
from finetune_trainer.run.aliases import Alias
from finetune_trainer.run.comparison import damage_to_result
from finetune_trainer.run.folder import RunFolder, StoredRun
from finetune_trainer.run.progress import read_metrics
from finetune_trainer.scoring.run_scores import alias_moved

logger = logging.getLogger(__name__)


def point_alias(folder: RunFolder, name: str, compared_with: str | None = None) -> list[JobWarning]:
    job, alias = folder.job, Alias(folder.output, name)
    must_compare = bool(job.spec.evaluation and job.spec.evaluation.compares_with_alias)
    is_revert, is_republished = is_reverting(folder), was_published(folder)
    while True:
        current, last = alias.look()
        if current == job.run_name:
            return []
        if current and not is_revert:
            is_whole = not damage_to_result(other := folder.sibling(current))
            if is_whole and is_republished and last and last.run == current and last.cause != "publish":
                return _not_moved(name, current, f"a {last.cause} has moved it there")
            if must_compare and current != compared_with:
                if is_republished:
                    return _not_moved(name, current, "this run has been published before")
                raise alias_moved(name, current)
            if is_whole and (is_republished or not must_compare) and _finished_at(other) > _finished_at(folder):
                return _not_moved(name, current, "that run finished later")
        if alias.move(job.run_name, folder.uri, current, "revert" if is_revert else "publish"):
            logger.info(f"{name} now leads to {job.run_name}")
            return []


def _not_moved(name: str, current: str, why: str) -> list[JobWarning]:
    message = f"{name} stays at {current}, since {why}. `finetune promote` moves it."
    return [warning(WarningReason.ALIAS_NOT_MOVED, message)]


def _finished_at(folder: StoredRun) -> str:
    return max((line.update_time or "" for line in read_metrics(folder)), default="")
