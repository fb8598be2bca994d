"""Puts a run's merged model into its folder: on request, or because servers cannot take its adapter."""

import logging
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from finetune_api.quantities import GIB
from finetune_api.reasons import JobError, Reason, gist
from finetune_api.status.reports import Result
from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.patches.lazy_imports import importing
from finetune_trainer.run.deliveries import damage_to, note_delivery, whole_model_bytes
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.records import RunRecord

logger = logging.getLogger(__name__)

_STAGED_AS = "merged"
_MOST_OF_THE_FREE_ROOM = 0.5  # for a model that nobody asked for, since other runs' checkpoints may share the volume


def store_merged(folder: RunFolder, record: RunRecord, result: Result, beat: Callable[[], None]) -> None:
    """Writes model/. If it fails, it leaves nothing behind."""
    with importing():
        from finetune_trainer.export.merging.merge import merge_adapter

    folder.remove_staging(_STAGED_AS)
    staging = folder.staging(_STAGED_AS)

    def merged_files() -> Iterator[Path]:
        for path in merge_adapter(folder.job, record, result, folder.fetch("adapter"), staging):
            beat()
            yield path

    try:
        if not folder.put_as_written(staging, "model", merged_files()):
            message = f"output.merge: another job merges in {folder.uri} too. Give each its own runName."
            raise JobError(Reason.PUBLISH_FAILED, message)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    note_delivery(folder, "model")


def merge_for_servers(
    folder: RunFolder, record: RunRecord, result: Result, beat: Callable[[], None]
) -> list[JobWarning]:
    """Merges an adapter that servers cannot take, and notes that in `result`. Nobody asked, so it fails no job."""
    folder.remove_staging(_STAGED_AS)  # a merge that was killed leaves a folder as large as the model
    if not (cause := record.facts.needs_merging):
        return []
    obstacle, is_done = None, result.also_merged and not damage_to(folder, "model")
    if not is_done and not (obstacle := _lack_of_room(folder, record)):
        logger.info(f"The adapter {cause}, so it is also merged into the base model.")
        try:
            store_merged(folder, record, result, beat)
        except Exception as error:  # of the disk, the store or PEFT
            obstacle = gist(error.message if isinstance(error, JobError) else error, 250).rstrip(".")
    result.also_merged = None if obstacle else True
    if not obstacle:
        return []
    message = (
        f"The adapter {cause}, so vLLM and llama.cpp refuse it or give other answers than those scored. It was not "
        f"merged: {obstacle}. Load it as its README.md says, or remove that cause and set output.merge."
    )
    return [warning(WarningReason.ADAPTER_NOT_MERGED, message)]


def _lack_of_room(folder: RunFolder, record: RunRecord) -> str | None:
    needed, free = whole_model_bytes(folder.job.spec, record), folder.free_bytes()
    if free is not None and needed > _MOST_OF_THE_FREE_ROOM * free:
        return f"the model would take {needed / GIB:.1f} GiB of the {free / GIB:.1f} that output.uri has free"
    return None
