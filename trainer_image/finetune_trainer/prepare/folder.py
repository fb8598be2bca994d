"""Brings the run folder to where training can begin: adopts it, finds it prepared, repairs it, or prepares it."""

import logging
from pathlib import Path

from finetune_api.identity import FROZEN_DEFAULTS, MAX_LENGTH, changed_defaults
from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.exports import FP8, GGUF
from finetune_api.spec.uris import ResultKind, join_uri, parse_uri
from finetune_api.status.reports import Outcome, Result
from finetune_api.status.warnings import OF_PUBLISHING, JobWarning
from finetune_api.validation.optimizers import needs_whole_weights
from finetune_trainer.export.hub_push import check_push_access
from finetune_trainer.export.registry import check_registry
from finetune_trainer.export.running import program
from finetune_trainer.inputs.changes import changed_inputs, changed_model, changes_are_ignored, describe_changes
from finetune_trainer.inputs.model_files import changed_since_the_run_began, fetch_model, resolve_model
from finetune_trainer.inputs.teacher_model import fetch_teacher
from finetune_trainer.patches.lazy_imports import importing
from finetune_trainer.prepare.evaluation_check import check_evaluation, has_more_to_answer, keep_verdict, reset_gate
from finetune_trainer.prepare.held_out_sets import refresh_sets
from finetune_trainer.prepare.libraries import choose_for_the_model
from finetune_trainer.prepare.teaching import have_the_teacher_answer
from finetune_trainer.prepare.volume_check import check_cache_volume, check_output_volume
from finetune_trainer.run.aliases import check_alias
from finetune_trainer.run.answers import unanswered_samples
from finetune_trainer.run.checkpoints import CheckpointStore
from finetune_trainer.run.deliveries import damage_to
from finetune_trainer.run.folder import Output, RunFolder
from finetune_trainer.run.own_folder import suffix_of_own_folder
from finetune_trainer.run.prepared_files import damage_to_prepared
from finetune_trainer.run.progress import stored_report
from finetune_trainer.run.questions import QUESTIONS_FILE
from finetune_trainer.run.records import RunRecord
from finetune_trainer.run.retention import delete_old_runs, settle_a_deletion
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.scoring.gate import unscored
from finetune_trainer.scoring.scorers import ScorerCode
from finetune_trainer.stores.locations import local_path
from finetune_trainer.tracking.mlflow_check import check_mlflow

logger = logging.getLogger(__name__)

_FILES_OF_ROWS = ("train.arrow", "eval.arrow", "images.arrow")


def prepare_folder(channel: AgentChannel) -> Outcome:
    outcome = _bring_to_training(channel)
    return outcome.model_copy(update={"teaching": channel.teaching()})


def _bring_to_training(channel: AgentChannel) -> Outcome:
    job = channel.job()
    folder = RunFolder(job)
    settle_a_deletion(folder)
    record, checkpoints = folder.own_record(), CheckpointStore(folder)
    if suffix := suffix_of_own_folder(folder, record, changed_defaults(job.spec), may_move=not job.spec.run_name):
        return Outcome(kind="Prepared", folder_suffix=suffix)
    result, has_checkpoint = folder.result(), bool(checkpoints.committed_steps())
    if record is None and (result or has_checkpoint):
        raise _beyond_repair(folder, "run.json is gone", "nothing else says which rows its weights were trained on")
    if record and result:
        if not (damage := _damage_to_the_result(folder, result)):
            return _go_on_from_the_result(folder, record, result, channel)
        if not has_checkpoint:
            raise _beyond_repair(folder, damage, "no checkpoint is left to deliver it again")
        logger.warning(f"In {folder.uri}, {damage}. The last checkpoint will deliver it again.")

    changed, damage = [], None
    if record:
        _check_access_to_the_model(job, record)
        changed, damage = changed_inputs(job, record), damage_to_prepared(folder, record, read_whole=True)
        if has_checkpoint and (error := changed_model(changed, record)):
            raise error
        why = describe_changes(changed) if changed else damage or _rows_too_long(job, record)
        if why and not has_checkpoint:
            logger.info(f"{why}. Nothing was saved, so it is prepared anew.")
            folder.discard()
            record = None

    check_destinations(job)
    code = ScorerCode.from_its_sources(job)  # before a million rows are read
    with folder.claiming() as staging:
        if record is None:
            fresh = _prepare(job, staging, channel).model_copy(update={"took_new_inputs": bool(changed)})
            record, changed = folder.claim(staging, fresh), []
        elif damage:
            record = _repair(folder, record, damage, staging, channel)
        else:
            logger.info(f"{folder.uri} is prepared already.")
            if job.spec.compute.extra_args:
                from finetune_trainer.methods.trl_config import check_arguments

                check_arguments(job.spec, record.facts.total_steps, channel.folder)

    for each in delete_old_runs(folder):  # here too, since a run that fails is never published
        logger.warning(each.message)
    _check_fp8(folder, record)
    if job.spec.evaluates:
        record = _with_questions(folder, record, channel)
        refresh_sets(folder, record, channel)
        check_evaluation(folder, record, code, tries_the_judge=True)
        have_the_teacher_answer(folder, record, channel)
    if job.spec.cache:  # so that no device waits for the download
        fetch_model(job, "model.uri", record.model)
        fetch_teacher(job, record)
    if result:  # only now, when nothing stands in the way of making it again
        keep_verdict(folder, result)
        folder.store.remove("result.json")

    report = stored_report(folder)
    marker = checkpoints.marker(report.latest_checkpoint) if report.latest_checkpoint else None
    facts = record.facts.model_copy(update={"checkpoint_layout": marker.layout if marker else None})
    if has_checkpoint or job.spec.dataset.max_length:
        facts.lowest_row_limit = None
    warnings = [*record.warnings, changes_are_ignored(changed)] if changed else record.warnings
    return Outcome(kind="Prepared", facts=facts, report=report, warnings=warnings)


def _check_fp8(folder: RunFolder, record: RunRecord) -> None:
    """Apart from a new run's trials, since the export may have been added later."""
    if folder.job.spec.exports(FP8):
        with importing():
            from finetune_trainer.export.fp8_folder import check_fp8

        check_fp8(folder, record)


def _rows_too_long(job: JobFile, record: RunRecord) -> str | None:
    longest = record.facts.longest_row - job.spec.sampled_tokens
    if job.row_limit and record.facts.lowest_row_limit and longest > job.row_limit:
        return f"The devices hold rows of {job.row_limit:,} tokens, and the longest has {longest:,}"
    return None


def _damage_to_the_result(folder: RunFolder, result: Result) -> str | None:
    """A merged model can be merged again, so either it or its adapter is enough."""
    is_merged = folder.delivery != result.kind
    return None if is_merged and not damage_to(folder, "model") else damage_to(folder, folder.delivery)


def _go_on_from_the_result(folder: RunFolder, record: RunRecord, result: Result, channel: AgentChannel) -> Outcome:
    """An attempt follows only if a model has yet to answer."""
    spec = folder.job.spec
    reset_gate(folder, result)
    lacks_answers = bool(unanswered_samples(spec, result))
    if spec.evaluates:
        code, record = ScorerCode.from_its_sources(folder.job), _with_questions(folder, record, channel)
        refresh_sets(folder, record, channel)
        reset_gate(folder, result)  # once more, since the rows may have changed
        check_evaluation(folder, record, code, tries_the_judge=False)
        have_the_teacher_answer(folder, record, channel)
        lacks_answers = has_more_to_answer(folder, record) or lacks_answers
    if not lacks_answers:
        return _adopt(folder, record, result)
    _check_access_to_the_model(folder.job, record)
    if "model" in changed_inputs(folder.job, record):
        raise changed_since_the_run_began(record.model)
    _check_fp8(folder, record)
    if damage := damage_to_prepared(folder, record):
        with folder.claiming() as staging:
            record = _repair(folder, record, damage, staging, channel)
    facts = record.facts.model_copy(update={"lowest_row_limit": None})
    report, warnings = stored_report(folder), _warnings_of_training(folder)
    if needs_whole_weights(spec) and report.latest_checkpoint:  # only a checkpoint lets the plan keep its ZeRO stage
        marker = CheckpointStore(folder).marker(report.latest_checkpoint)
        facts.checkpoint_layout = marker.layout if marker else None
    return Outcome(kind="Prepared", is_trained=True, facts=facts, report=report, warnings=warnings)


def _with_questions(folder: RunFolder, record: RunRecord, channel: AgentChannel) -> RunRecord:
    """An earlier release kept only the rows' tokens, so its rows are read again."""
    if folder.store.info(f"prepared/{QUESTIONS_FILE}"):
        return record
    with folder.claiming() as staging:
        if damage := damage_to_prepared(folder, record):
            return _repair(folder, record, damage, staging, channel)
        again = _prepare_again(folder.job, record, staging, channel)
        held_out = ((each.data_fingerprint, each.facts.rows, each.facts.eval_rows) for each in (again, record))
        if len(set(held_out)) > 1:
            raise JobError(
                Reason.INVALID_DATASET,
                "evaluation needs the text of the rows that this run held out, and dataset no longer gives the same "
                "rows. Put the files back as they were, or change trigger to train on them as they are now.",
            )
        folder.store.write(f"prepared/{QUESTIONS_FILE}", (staging / QUESTIONS_FILE).read_bytes())
    return record


def _adopt(folder: RunFolder, record: RunRecord, result: Result) -> Outcome:
    spec = folder.job.spec
    if spec.lora and not spec.publishes and result.kind == ResultKind.MODEL and damage_to(folder, "model"):
        result.uri = join_uri(folder.uri, "adapter")  # no publishing follows that would merge it again
        folder.write_result(result)
    return Outcome(
        kind="Succeeded",
        result=unscored(spec, result),
        # Nothing is left to plan, and the samples need the room.
        facts=record.facts.model_copy(update={"shape": None, "heaviest_batches": [], "shared_starts": None}),
        report=stored_report(folder),
        changed_inputs=changed_inputs(folder.job, record, follow_the_hub=True),
        warnings=_warnings_of_training(folder),
    )


def _warnings_of_training(folder: RunFolder) -> list[JobWarning]:
    """Publishing gives its own again, if they still hold."""
    return [each for each in folder.result_warnings() if each.reason not in OF_PUBLISHING]


def _check_access_to_the_model(job: JobFile, record: RunRecord) -> None:
    """An edit can take the token away."""
    on_hub = parse_uri(record.model.uri).scheme == "hf"
    resolve_model(job, "model.uri", record.model.uri, record.model.fingerprint if on_hub else "main")


def _prepare(job: JobFile, staging: Path, channel: AgentChannel, *, as_released: bool = False) -> RunRecord:
    model = resolve_model(job, "model.uri", job.spec.model.uri, job.spec.model.revision)
    with importing():  # only now, since torch takes seconds to load
        choose_for_the_model(job, model)
        from finetune_trainer.prepare.new_run import prepare_new_run

    return prepare_new_run(job, model, staging, channel, as_released=as_released)


def _prepare_again(job: JobFile, record: RunRecord, staging: Path, channel: AgentChannel) -> RunRecord:
    """Makes a stored run's rows again: with the length, split and batch that it had, and whatever it dropped."""
    former = job.spec.dataset.max_length or FROZEN_DEFAULTS["dataset"]["maxLength"]
    spec = record.facts.applied_to(job.spec).with_training(global_batch_size=record.facts.global_batch_size)
    spec = spec.with_dataset(max_length=record.changed_defaults.get(MAX_LENGTH, former), max_dropped_fraction=1)
    if spec.dataset.eval and not record.has_task:
        spec = spec.with_dataset(eval=spec.dataset.eval.model_copy(update={"overlap": "keep"}))
    as_it_began = job.model_copy(update={"spec": spec, "row_limit": record.row_limit})
    return _prepare(as_it_began, staging, channel, as_released=not record.changed_defaults)


def _repair(folder: RunFolder, record: RunRecord, damage: str, staging: Path, channel: AgentChannel) -> RunRecord:
    """A checkpoint may go on only with the very rows that it began with."""
    logger.warning(f"In {folder.uri}, {damage}, so it is made again.")
    again = _prepare_again(folder.job, record, staging, channel)
    by_content = record.prepared_files is not None
    if _identity_of_the_rows(again, by_content) != _identity_of_the_rows(record, by_content):
        raise _beyond_repair(folder, damage, "the inputs no longer give the rows that its checkpoint began with")
    folder.put(staging, "prepared", as_holder=False)
    record.prepared_files = again.prepared_files
    folder.write("run.json", record)
    return record


def _identity_of_the_rows(record: RunRecord, by_content: bool) -> object:
    """An earlier release noted no checksums, so there the sources and the counts stand for them."""
    files = {name: file for name, file in (record.prepared_files or {}).items() if name in _FILES_OF_ROWS}
    counts = record.facts.model_dump(include={"rows", "eval_rows", "tokens", "learned_tokens", "total_steps"})
    rest = counts, record.parts, record.tokenizer.added_ids, record.adapter, record.rewards_fingerprint
    return files if by_content else record.data_fingerprint, rest


def _beyond_repair(folder: RunFolder, damage: str, why: str) -> JobError:
    return JobError(
        Reason.RUN_FOLDER_DAMAGED,
        f"output.uri: in {folder.uri}, {damage}, and {why}. Put it back, or change trigger to train from the start.",
    )


def check_destinations(job: JobFile) -> None:
    output, cache = job.spec.output, job.spec.cache
    if output.alias:
        check_alias(Output(job, output.uri), output.alias)
    if output.hub:
        check_push_access(output.hub)
    if job.spec.exports(GGUF):
        program("llama-server", "output.exports")
    if output.image:
        check_registry(job)
    if job.spec.reporting.mlflow:
        check_mlflow(job.spec.reporting.mlflow, job.name)
    if cache:
        check_cache_volume(local_path(job, cache.uri), cache.uri)
    if parse_uri(output.uri).is_mounted:
        folder = local_path(job, output.uri)
        check_output_volume(folder / job.run_name, output.uri, has_alias=bool(output.alias))
