"""Reads the rows that are no part of a run's identity: its suites, and a held-out source that has been corrected."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from finetune_api.identity import MAX_LENGTH, digest
from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.spec.dataset import Eval, Source
from finetune_api.spec.evaluation import Suite
from finetune_api.status.warnings import JobWarning, WarningReason
from finetune_trainer.data.readers.row_source import RowSource
from finetune_trainer.data.readers.sources import data_fingerprint, open_source
from finetune_trainer.patches.lazy_imports import choose_libraries, importing
from finetune_trainer.prepare.teaching import teacher_of
from finetune_trainer.run.folder import RunFolder, StoredRun
from finetune_trainer.run.held_out import FOLDER, SETS, KeptSet, KeptSets, kept_sets
from finetune_trainer.run.questions import QUESTIONS_FILE
from finetune_trainer.run.records import ModelRecord, RunRecord
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.runtime.redaction import blanked

logger = logging.getLogger(__name__)

_OF_ROWS_LEFT_OUT = (WarningReason.OVERLAP_REMOVED, WarningReason.ROWS_DROPPED)


def refresh_sets(folder: RunFolder, record: RunRecord, channel: AgentChannel) -> None:
    """Brings the run's copies of these rows up to date with their sources."""
    spec, before = folder.job.spec, kept_sets(folder)
    assert spec.evaluation
    wanted = {"": (spec, "dataset.eval", spec.dataset.eval_sources)} if spec.dataset.eval_sources else {}
    for index, suite in enumerate(spec.evaluation.suites):
        wanted[suite.name] = _for_a_suite(spec, suite), f"evaluation.suites[{index}].dataset", [suite.dataset.source]
    found = {name: _refreshed(folder, record, name, *each, before.get(name), channel) for name, each in wanted.items()}
    if (sets := {name: each for name, each in found.items() if each}) != before:
        folder.write(SETS, KeptSets(sets=sets))
        for unused in {each.folder for each in before.values()} - {each.folder for each in sets.values()}:
            folder.store.remove(unused)


def write_set(
    job: JobFile, run: StoredRun, record: RunRecord, sources: list[RowSource], target: Path, channel: AgentChannel
) -> list[JobWarning]:
    """Writes rows to `target` with the tokens that `run` would give them, less those that it has trained on."""
    with importing():  # only now, since torch takes seconds to load
        choose_libraries(job.spec, stored_quantized=bool(record.facts.stored_as))
        from finetune_trainer.models.loading.tokenizer import load_tokenizer
        from finetune_trainer.overlap.trained import TrainedPromptsReader
        from finetune_trainer.prepare.base_files import BaseFiles
        from finetune_trainer.prepare.row_inspection import RowInspection

    spec = job.spec.model_copy(update={"lora": None})  # its first adapter may be gone, and changes no row
    if MAX_LENGTH not in record.changed_defaults:
        spec = spec.with_dataset(max_length=record.resolved["dataset"].get("maxLength"))
    job = job.model_copy(update={"spec": spec, "row_limit": record.row_limit})
    inspection = RowInspection(job, BaseFiles(job, record.model), target, channel)
    inspection.tokenizer = load_tokenizer(spec, run.fetch("prepared/tokenizer"))
    inspection.added_ids = record.tokenizer.added_ids
    trained = TrainedPromptsReader(job, spec.model.trust_remote_code, channel.beat).of_run(run)
    return inspection.row_preparation().run([], sources, trained, teacher=teacher_of(job, channel)).warnings


def check_suites(job: JobFile, model: ModelRecord, channel: AgentChannel) -> None:
    """Reads the suites as prepare will, for `finetune data` and `plan`. One that is out of reach is only noted."""
    from finetune_trainer.prepare.base_files import BaseFiles
    from finetune_trainer.prepare.row_inspection import RowInspection

    for index, suite in enumerate(job.spec.evaluation.suites if job.spec.evaluation else []):
        its_job = job.model_copy(update={"spec": _for_a_suite(job.spec, suite)})
        try:
            source = open_source(its_job, f"evaluation.suites[{index}].dataset", suite.dataset.source)
        except JobError as error:
            logger.warning(f"The suite {suite.name} cannot be checked. {error.message}")
            continue
        with tempfile.TemporaryDirectory(dir=job.scratch_dir) as folder, _naming_what_it_needs(suite.name):
            inspection = RowInspection(its_job, BaseFiles(its_job, model), Path(folder), channel)
            inspection.row_preparation().run([], [source])


@contextmanager
def _naming_what_it_needs(suite: str) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        if not suite or error.reason != Reason.INVALID_DATASET:
            raise
        raise JobError(error.reason, f"{error.message} Each row of a suite needs a prompt and its answer.") from error


def _for_a_suite(spec: JobSpec, suite: Suite) -> JobSpec:
    """A suite has prompts and answers, whatever the run's method."""
    rows = Eval.model_construct(uri=suite.dataset.uri)
    spec = spec.with_dataset(teacher=None)
    spec = spec.with_dataset(eval=rows, system_prompt=suite.dataset.system_prompt, loss_on="auto", packing="none")
    return spec.model_copy(update={"method": "sft", "dpo": None, "kto": None, "grpo": None, "distill": None})


def _refreshed(
    folder: RunFolder,
    record: RunRecord,
    suite: str,
    spec: JobSpec,
    field: str,
    sources: list[Source],
    kept: KeptSet | None,
    channel: AgentChannel,
) -> KeptSet | None:
    """None if the rows are those in prepared/."""
    job = folder.job.model_copy(update={"spec": spec})
    settings = digest([[each.as_written() for each in sources], spec.dataset.system_prompt])
    try:
        opened = [open_source(job, field, each) for each in sources]
    except JobError:
        if suite and not (kept and kept.settings == settings):
            raise
        return kept  # the run has its own copy, so a source that is out of reach is no fault
    fingerprint = data_fingerprint([], opened)
    if not suite and record.data_fingerprint.endswith(f"+{fingerprint}"):
        return None
    name = f"{FOLDER}/rows-{digest([settings, fingerprint])}"
    if kept and kept.folder == name and folder.store.info(f"{name}/{QUESTIONS_FILE}"):
        return kept
    if not suite:
        logger.info("The files behind dataset.eval have changed, so the run is scored on them as they are now.")
    staging = folder.staging("rows")
    try:
        staging.mkdir(parents=True, exist_ok=True)
        with _naming_what_it_needs(suite):
            warnings = write_set(job, folder, record, opened, staging, channel)
        folder.put(staging, name, as_holder=False)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    for each in warnings:
        logger.warning(each.message)
    notes = [blanked(f"{field}: {each.message}") for each in warnings if each.reason in _OF_ROWS_LEFT_OUT]
    return KeptSet(settings=settings, folder=name, notes=notes)
