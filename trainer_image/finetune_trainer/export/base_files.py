"""The base model's own files but its weights. The run keeps a copy, so that delivery needs nothing from outside."""

import logging
import re
import shutil
from pathlib import Path

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError
from finetune_api.spec.uris import parse_uri, unsigned
from finetune_trainer.inputs.model_files import fetch_model, fetch_notices, small_files
from finetune_trainer.run.records import ModelRecord
from finetune_trainer.stores.locations import local_path

logger = logging.getLogger(__name__)

KEPT_AS = "base"  # in the prepared folder
# These tell of the base model's weights or of how it was trained, and would be untrue of ours.
_OUTDATED = r".*\.index\.json|(adapter_config|params|prompting|trainer_state|(all|train|eval)_results)\.json|\..*"


def keep_base_files(job: JobFile, model: ModelRecord, prepared: Path) -> None:
    _copy_small_files(job, model, prepared / KEPT_AS)
    _copy_notices(job, model, prepared / KEPT_AS)


def base_files(job: JobFile, model: ModelRecord, prepared: Path) -> Path:
    """The run's copy. A run that was prepared by an earlier release has none, and takes them from the model."""
    return prepared / KEPT_AS if (prepared / KEPT_AS).exists() else fetch_base_files(job, model)


def fetch_base_files(job: JobFile, model: ModelRecord) -> Path:
    folder = Path(job.scratch_dir) / "base-files"
    shutil.rmtree(folder, ignore_errors=True)
    _copy_small_files(job, model, folder)
    try:
        _copy_notices(job, model, folder)
    except JobError as error:  # the model may have come from a cache, and training is not thrown away for this
        logger.warning(f"The base model's licence is out of reach, and is not delivered. {error.message}")
    return folder


def base_model_name(job: JobFile, model: ModelRecord) -> str:
    """What a loader finds the base model by, once the job is over."""
    uri = parse_uri(model.uri)
    if uri.scheme == "hf":
        return uri.container
    if not uri.is_mounted:
        return unsigned(model.uri)
    folder = local_path(job, model.uri)
    # `finetune run --claim` reaches the user's folder through a temporary link.
    return str(folder.resolve() if (Path(job.claims_dir) / uri.container).is_symlink() else folder)


def copy_files(source: Path, target: Path, names: list[str]) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)


def _copy_small_files(job: JobFile, model: ModelRecord, target: Path) -> None:
    names = small_files(model)
    source = fetch_model(job, "model.uri", model, names)
    copy_files(source, target, [name for name in names if not re.fullmatch(_OUTDATED, name)])


def _copy_notices(job: JobFile, model: ModelRecord, target: Path) -> None:
    for path in fetch_notices(job, model):
        shutil.copyfile(path, target / path.name)
