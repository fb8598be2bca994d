"""Delivers a model with no weights, so that what would fail after the last step fails before the first."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from peft import get_peft_model
from transformers import GenerationConfig, PreTrainedModel

from finetune_api.protocol.job_file import JobFile
from finetune_api.quantities import GIB
from finetune_api.reasons import JobError, Reason, gist
from finetune_api.spec.exports import GGUF
from finetune_api.spec.uris import parse_uri
from finetune_api.status.reports import Result
from finetune_trainer.export.folder import ServingFiles
from finetune_trainer.export.gguf import GGUF_FILE, convert
from finetune_trainer.export.merging.mergeable import is_plain_lora
from finetune_trainer.models.adapters import first_adapter_files
from finetune_trainer.models.adapters.lora import lora_config
from finetune_trainer.models.loading.model import build_skeleton, grow_embeddings, make_generation_config_saveable
from finetune_trainer.prepare.step_trial import trying
from finetune_trainer.run.deliveries import whole_model_bytes
from finetune_trainer.run.records import RunRecord
from finetune_trainer.runtime import activity


def try_delivery(job: JobFile, record: RunRecord, prepared: Path) -> None:
    spec, files = job.spec, ServingFiles.of_run(job, record, prepared)
    skeleton = build_skeleton(spec, files.base, record.auto_class)
    if record.tokenizer.added_ids:
        grow_embeddings(skeleton, record.tokenizer.added_ids)
    _try_files(files, skeleton)
    if spec.merged_for:
        _try_merging(job, record, skeleton, prepared)
    if parse_uri(spec.output.uri).is_mounted:
        _check_room(job, record, prepared)


def _try_files(files: ServingFiles, skeleton: PreTrainedModel) -> None:
    spec, result = files.job.spec, Result(steps=1, train_loss=0)
    problem = f"model.uri: {spec.model.uri} could not be saved after training"
    cure = "Correct that in a copy of the model, and name the copy."
    with tempfile.TemporaryDirectory() as scratch, trying(Reason.INVALID_MODEL, problem, cure):
        folder = Path(scratch)
        with suppress(OSError):  # it has none
            skeleton.generation_config = GenerationConfig.from_pretrained(files.base)
        make_generation_config_saveable(skeleton)
        if spec.lora:
            files.write_for_adapter(folder, result)
        else:
            skeleton.config.save_pretrained(folder)
            skeleton.generation_config.save_pretrained(folder)
        if not spec.lora or spec.merged_for:
            files.write_for_model(folder, result, skeleton)
            type(skeleton.config).from_pretrained(folder)
        if spec.exports(GGUF):
            _try_gguf(files, folder)


def _try_gguf(files: ServingFiles, model: Path) -> None:
    if files.record.facts.images:
        message = "output.exports: the rows have images, and a GGUF file holds no vision encoder. Remove the export."
        raise JobError(Reason.INVALID_SPEC, message)
    convert(files.job.spec, model, model / GGUF_FILE, activity.waiting, has_weights=False)


def _try_merging(job: JobFile, record: RunRecord, skeleton: PreTrainedModel, prepared: Path) -> None:
    lora = job.spec.lora
    assert lora
    field = job.spec.merged_for
    config = lora_config(
        lora, skeleton, prepared / first_adapter_files.KEPT_AS, train_embeddings=bool(record.tokenizer.added_ids)
    )
    adapted = get_peft_model(skeleton, config, low_cpu_mem_usage=True)
    if is_plain_lora(adapted.active_peft_config.to_dict()):
        return
    try:
        adapted.merge_and_unload()
    except (RuntimeError, ValueError) as error:
        message = f"{field}: PEFT cannot merge this adapter: {gist(error, 300)} Change lora, or remove {field}."
        raise JobError(Reason.INVALID_SPEC, message) from error


def _check_room(job: JobFile, record: RunRecord, prepared: Path) -> None:
    """For the delivered weights alone, so that no job is refused which might fit."""
    needed = 2 * record.facts.trainable_parameters
    if not job.spec.lora:  # the count is by config.json, so the size of the base model's files bounds it
        needed = min(needed, sum(record.model.files.values()) or needed)
    if job.spec.lora and job.spec.output.merge:
        needed += whole_model_bytes(job.spec, record)
    disk = shutil.disk_usage(prepared)
    if disk.total and needed > disk.free:  # a mounted bucket may report no size
        raise JobError(
            Reason.DISK_FULL,
            f"output.uri: {job.spec.output.uri} has {disk.free / GIB:.1f} GiB free, and the tuned weights alone take "
            f"{needed / GIB:.1f} GiB. Enlarge it, or free some room; checkpoints need more.",
        )
