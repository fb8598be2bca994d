"""Checks all that can be checked without a device, and writes what the ranks will read."""

import logging
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from finetune_api import VERSION
from finetune_api.base import Json
from finetune_api.identity import MAX_LENGTH, OVERLAP, WHAT, changed_defaults, what_is_trained
from finetune_api.protocol.job_file import JobFile
from finetune_api.spec import JobSpec
from finetune_trainer.data.readers.sources import data_fingerprint, open_sources
from finetune_trainer.export.answer_schema import write_answer_schema
from finetune_trainer.export.base_files import keep_base_files
from finetune_trainer.generation.prompting import prompting_of_the_rows
from finetune_trainer.methods import method_of
from finetune_trainer.methods.trl_config import check_arguments, warmup_of_a_short_run
from finetune_trainer.prepare.cpu_probe import probe_cpu
from finetune_trainer.prepare.delivery_trial import try_delivery
from finetune_trainer.prepare.inspection import Inspection
from finetune_trainer.prepare.rows.lengths import NO_LIMIT
from finetune_trainer.prepare.rows.preparation import PreparedRows
from finetune_trainer.prepare.small_data import fields_that_change_nothing
from finetune_trainer.prepare.step_trial import try_step
from finetune_trainer.prepare.teaching import teacher_of
from finetune_trainer.run.prepared_files import describe_files
from finetune_trainer.run.records import ModelRecord, Origin, RunRecord, TokenizerRecord
from finetune_trainer.runtime.channel import AgentChannel

logger = logging.getLogger(__name__)

_LIBRARIES = ("torch", "transformers", "trl", "peft", "deepspeed", "accelerate", "datasets")


def prepare_new_run(
    job: JobFile, model: ModelRecord, staging: Path, channel: AgentChannel, *, as_released: bool = False
) -> RunRecord:
    """`as_released` reads the rows by the rules of an earlier release, to repair one of its runs."""
    spec, method = job.spec, method_of(job.spec)
    cpu_rates = probe_cpu(spec)
    # The quick checks come first, so that a typo does not wait for a million rows.
    sources = open_sources(job)
    rewards_fingerprint = method.keep_files(job, staging)
    check_arguments(spec, spec.training.max_steps or 1000, channel.folder)
    inspection = Inspection(job, model, staging, channel)
    inspection.check_model()
    base, tokenizer, added_ids = inspection.base, inspection.tokenizer, inspection.added_ids
    inspection.model_facts()
    if base.adapter:
        base.adapter.keep_in(staging)
    needs_own_logits = try_step(spec, base.config, base.auto_class, base.adapter_folder)
    method.try_settings(tokenizer, added_ids, channel.folder)

    preparation = inspection.row_preparation()
    preparation.encoder.renderer.is_for_a_stored_run = as_released
    rows = preparation.run(*sources, inspection.inherited_prompts(), teacher=teacher_of(job, channel))
    encoder = preparation.encoder
    columns = method.try_rows(encoder, staging, tokenizer)
    tokenizer.save_pretrained(staging / "tokenizer")
    stop_ids = sorted(each for each in {tokenizer.eos_token_id, encoder.renderer.end_of_turn_id} if each is not None)
    chat = encoder.renderer.used_chat_template

    inspection.find_untrained_tokens()
    facts, warnings = inspection.conclude(rows, cpu_rates)
    logger.info(
        f"{facts.trainable_parameters:,} of {facts.parameters:,} parameters will train for {facts.total_steps:,} "
        f"step{'s' * (facts.total_steps != 1)}. {facts.trains}"
    )
    record = RunRecord(
        what=what_is_trained(spec),
        resolved=_resolved(facts.applied_to(spec), rows.format, base.max_length),
        changed_defaults=changed_defaults(spec),
        indifferent_to=_fields_that_change_nothing(spec, rows, facts.hidden_size),
        row_limit=job.row_limit,
        warmup_steps=warmup_of_a_short_run(spec, facts.total_steps),
        model=model,
        adapter=base.adapter.record if base.adapter else None,
        teacher=inspection.teacher_record,
        auto_class=base.auto_class,
        trains_language_model_only=True,
        aligns_weights=True,
        needs_own_logits=bool(needs_own_logits),
        tokenizer=TokenizerRecord(
            added_ids=added_ids, untrained_ids=inspection.untrained_ids, stop_ids=stop_ids, chat=chat
        ),
        data_fingerprint=data_fingerprint(*sources),
        rewards_fingerprint=rewards_fingerprint,
        reward_columns=columns,
        parts=rows.parts,
        created=datetime.now(UTC).isoformat(),
        origin=Origin.of(job, job.run_name),
        facts=facts,
        warnings=warnings,
        libraries={"finetune-operator": VERSION} | {name: version(name) for name in _LIBRARIES},
    )
    keep_base_files(job, model, staging)
    prompting_of_the_rows(spec.dataset, encoder.renderer.styles, has_images=bool(facts.images)).save_in(staging)
    write_answer_schema(staging)
    try_delivery(job, record, staging)
    record.prepared_files = describe_files(staging)
    return record


def _fields_that_change_nothing(spec: JobSpec, rows: PreparedRows, hidden_size: int) -> list[str]:
    """Those of `changed_defaults` whose former and present default give this same run."""
    of_rows = [MAX_LENGTH] * (not rows.has_long_rows) + [OVERLAP] * (not rows.is_split_by_prompts)
    return of_rows + fields_that_change_nothing(spec, rows, hidden_size)


def _resolved(spec: JobSpec, row_format: str, max_length: int) -> Json:
    resolved = {key: value for key, value in spec.to_json().items() if key in WHAT and key != "output"}
    resolved["dataset"] |= {"format": row_format}
    if spec.dataset.max_length or max_length + spec.sampled_tokens < NO_LIMIT:
        resolved["dataset"]["maxLength"] = max_length  # no row has more tokens
    if spec.dataset.sources:  # each has its own
        resolved["dataset"] = {
            key: value for key, value in resolved["dataset"].items() if key not in ("revision", "split", "columns")
        }
    resolved["training"] |= {"globalBatchSize": spec.global_batch_size, "learningRate": spec.learning_rate}
    resolved["training"].setdefault("epochs", 1)
    resolved |= method_of(spec).resolved_settings()
    if spec.first_adapter:  # its adapter_config.json has the rest
        resolved["lora"] = {key: resolved["lora"][key] for key in ("from", "dropout")}
    return resolved
