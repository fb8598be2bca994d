"""Puts a run's merged model into its folder: on request, or because servers cannot take its adapter."""

import logging
import shutil
from collections.abc import Callable

from finetune_api.quantities import GIB
from finetune_api.reasons import JobError, Reason, gist
from finetune_api.status.reports import Result
from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.run.deliveries import damage_to, note_delivery, whole_model_bytes
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.records import RunRecord
from finetune_trainer.stores.transfers import upload_files

logger = logging.getLogger(__name__)

_STAGED_AS = "merged"
_MOST_OF_THE_FREE_ROOM = 0.5  # for a model that nobody asked for, since other runs' checkpoints may share the volume


def store_merged(folder: RunFolder, record: RunRecord, result: Result, beat: Callable[[], None]) -> None:
    """Writes model/. If it fails, it leaves nothing behind."""
    from finetune_trainer.publishing.merge import merge_adapter

    sweep_unfinished_merges(folder)
    staging, written = folder.staging(_STAGED_AS), []
    if not folder.is_shared:
        folder.store.remove("model")
    try:
        for path in merge_adapter(folder.job, record, result, folder.fetch("adapter"), staging):
            beat()
            written.append(path)
            if not folder.is_shared:  # one shard at a time, so that the scratch disk need not hold the model
                upload_files(staging, [str(path.relative_to(staging))], folder.store, "model", "saving model")
                path.unlink()
        if folder.is_shared:
            if not all(path.exists() for path in written):
                message = f"output.merge: another job merges in {folder.uri} too. Give each its own runName."
                raise JobError(Reason.PUBLISH_FAILED, message)
            folder.put(staging, "model", as_holder=False)
    except Exception:
        if not folder.is_shared:
            folder.store.remove("model")
        raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    note_delivery(folder, "model")


def sweep_unfinished_merges(folder: RunFolder) -> None:
    """A merge that was killed leaves a hidden folder as large as the model, under the name of its own holder."""
    pattern = folder.staging(_STAGED_AS).name.removesuffix(str(folder.job.holder)) + "*"
    for abandoned in folder.local.glob(pattern):
        shutil.rmtree(abandoned, ignore_errors=True)


def merge_for_servers(
    folder: RunFolder, record: RunRecord, result: Result, beat: Callable[[], None]
) -> list[JobWarning]:
    """Merges an adapter that servers cannot take, and notes that in `result`. Nobody asked, so it fails no job."""
    sweep_unfinished_merges(folder)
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
        f"The adapter {cause}, so vLLM and llama.cpp refuse it or answer otherwise than was scored, and it was not "
        f"merged: {obstacle}. Load it as its README.md says, or mend that and set output.merge."
    )
    return [warning(WarningReason.ADAPTER_NOT_MERGED, message)]


def _lack_of_room(folder: RunFolder, record: RunRecord) -> str | None:
    needed, disk = whole_model_bytes(folder.job.spec, record), folder.is_shared and shutil.disk_usage(folder.local)
    if disk and disk.total and needed > _MOST_OF_THE_FREE_ROOM * disk.free:  # a mounted bucket may report no size
        return f"the model would take {needed / GIB:.1f} GiB of the {disk.free / GIB:.1f} that output.uri has free"
    return None
