"""A run's FP8 files. They are made once, and wait under evaluation/ until they have passed the gate."""

import logging
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from finetune_api.reasons import JobError, Reason
from finetune_api.spec.exports import FP8, export_folder
from finetune_api.spec.uris import ResultKind
from finetune_api.status.reports import Result
from finetune_trainer.export.base_files import fetch_base_files
from finetune_trainer.export.fp8 import check_architecture, quantize
from finetune_trainer.export.merging.merge import merge_adapter
from finetune_trainer.models.loading.model import build_skeleton
from finetune_trainer.run.deliveries import damage_to, is_noted, note_delivery
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.held_out import FOLDER
from finetune_trainer.run.records import RunRecord
from finetune_trainer.runtime.files import files_in

logger = logging.getLogger(__name__)

_DELIVERED, _ON_TRIAL = export_folder(FP8), f"{FOLDER}/{FP8}"


def check_fp8(folder: RunFolder, record: RunRecord) -> None:
    """Needs none of the model's weights."""
    base = fetch_base_files(folder.job, record.model)
    check_architecture(folder.job.spec, build_skeleton(folder.job.spec, base, record.auto_class))


def make_fp8(folder: RunFolder, record: RunRecord, result: Result, beat: Callable[[], None]) -> str:
    """Returns the files' place in the run folder, and makes them only if they are nowhere."""
    if place := next((each for each in (_DELIVERED, _ON_TRIAL) if _is_whole(folder, each)), None):
        return place
    logger.info("Quantizing the model to FP8")
    spec = folder.job.spec
    skeleton = build_skeleton(spec, fetch_base_files(folder.job, record.model), record.auto_class)
    check_architecture(spec, skeleton)
    folder.remove_staging(FP8)
    (staging := folder.staging(FP8)).mkdir(parents=True)

    def files() -> Iterator[Path]:
        for path in quantize(skeleton, _whole_model(folder, record, result), staging):
            beat()
            yield path

    try:
        if not folder.put_as_written(staging, _ON_TRIAL, files()):
            message = f"output.exports: another job exports in {folder.uri} too. Give each its own runName."
            raise JobError(Reason.PUBLISH_FAILED, message)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    note_delivery(folder, _ON_TRIAL)
    return _ON_TRIAL


def deliver_fp8(folder: RunFolder, record: RunRecord, result: Result, beat: Callable[[], None]) -> None:
    if make_fp8(folder, record, result, beat) == _ON_TRIAL:
        folder.put(folder.fetch(_ON_TRIAL), _DELIVERED, as_holder=False)
        note_delivery(folder, _DELIVERED)
    folder.store.remove(_ON_TRIAL)


def _is_whole(folder: RunFolder, place: str) -> bool:
    """An upload that was cut off has not been noted."""
    return is_noted(folder, place) and not damage_to(folder, place)


def _whole_model(folder: RunFolder, record: RunRecord, result: Result) -> Iterator[tuple[str, Path]]:
    """Its files in turn. Of an adapter that has to be merged, the disk holds one at a time."""
    if (result.kind == ResultKind.MODEL or result.also_merged) and not damage_to(folder, "model"):
        model = folder.fetch("model")
        yield from ((name, model / name) for name in files_in(model))
        return
    if damage := damage_to(folder, folder.delivery):
        raise folder.damaged(damage)
    merged = Path(folder.job.scratch_dir) / "merged-for-fp8"
    shutil.rmtree(merged, ignore_errors=True)
    for path in merge_adapter(folder.job, record, result, folder.fetch("adapter"), merged):
        yield str(path.relative_to(merged)), path
        if path.suffix == ".safetensors":
            path.unlink()
    shutil.rmtree(merged)
