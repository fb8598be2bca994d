"""The facts that prepare would find, for `finetune plan`. A model's config.json is enough, and nothing is written."""

import logging
from pathlib import Path

from finetune_api.reasons import JobError, Reason
from finetune_api.status.facts import Facts
from finetune_api.status.reports import Outcome
from finetune_trainer.patches.lazy_imports import import_bitsandbytes
from finetune_trainer.process.child import run_as_child
from finetune_trainer.runtime.channel import AgentChannel

logger = logging.getLogger("finetune_trainer.prepare.survey")

_OUT_OF_REACH = (
    Reason.DATASET_NOT_FOUND,
    Reason.ACCESS_DENIED,
    Reason.HUB_UNAVAILABLE,
    Reason.STORE_UNAVAILABLE,
    Reason.INVALID_MODEL,  # it has no tokenizer
    Reason.MODEL_NOT_FOUND,  # the one that lends its chat template
)


def survey(channel: AgentChannel) -> Outcome:
    import_bitsandbytes()
    from finetune_trainer.data.readers.sources import open_sources
    from finetune_trainer.models.loading.tokenizer import build_tokenizer
    from finetune_trainer.prepare.advice import model_warnings, training_warnings
    from finetune_trainer.prepare.base_model import BaseModel
    from finetune_trainer.prepare.cpu_probe import probe_again, probe_cpu
    from finetune_trainer.prepare.facts import assumed_row_facts, model_facts, row_facts
    from finetune_trainer.prepare.measurements import with_measurements
    from finetune_trainer.prepare.rows.lengths import LengthRule
    from finetune_trainer.prepare.untrained_tokens import find_untrained_tokens
    from finetune_trainer.run.model_files import resolve_model

    job = channel.job()
    spec, scratch = job.spec, Path(job.scratch_dir)
    cpu_rates = probe_cpu(spec)
    try:
        model = resolve_model(job, "model.uri", spec.model.uri, spec.model.revision)
    except JobError as error:
        if error.reason != Reason.INVALID_MODEL:
            raise
        model = resolve_model(job, "model.uri", spec.model.uri, spec.model.revision, weights=False)
    base = BaseModel(job, model)
    skeleton, length, heaviest_row = base.skeleton(), LengthRule(spec, base.max_length).sequence_tokens, None
    added_ids: list[int] = []
    untrained_ids: list[int] = []
    try:
        tokenizer, added_ids = build_tokenizer(job, base.folder, base.adapter_folder)
        prepared = base.row_preparation(tokenizer, added_ids, scratch, channel).run(*open_sources(job))
        untrained_ids = find_untrained_tokens(job, base, tokenizer, added_ids, scratch)
        heaviest_row = prepared.heaviest_row
        rows, warnings = row_facts(spec, prepared, scratch), prepared.warnings
    except JobError as error:
        if error.reason not in _OUT_OF_REACH:
            raise
        logger.warning(f"The rows cannot be measured, so each counts as {length} tokens long. {error.message}")
        rows, warnings = assumed_row_facts(spec, length), []
    cpu_rates = probe_again(spec, cpu_rates)
    facts = Facts(
        **model_facts(base, skeleton, added_ids, untrained_ids),
        **rows,
        cpu_rates=cpu_rates,
    )
    facts = with_measurements(facts, base, heaviest_row, scratch)
    warnings += training_warnings(spec, facts.total_steps) + model_warnings(base, facts)
    return Outcome(kind="Prepared", facts=facts, warnings=warnings)


if __name__ == "__main__":
    run_as_child("survey", survey)
