"""The facts that prepare would find, for `finetune plan`. A model's config.json is enough, and nothing is written."""

import logging
from pathlib import Path

from finetune_api.reasons import JobError, Reason
from finetune_api.status.reports import Outcome
from finetune_trainer.data.readers.sources import open_sources
from finetune_trainer.prepare.cpu_probe import probe_cpu
from finetune_trainer.prepare.held_out_sets import check_suites
from finetune_trainer.prepare.inspection import Inspection
from finetune_trainer.prepare.teaching import teacher_of
from finetune_trainer.run.records import ModelRecord
from finetune_trainer.runtime.channel import AgentChannel

logger = logging.getLogger(__name__)

_OUT_OF_REACH = (
    Reason.DATASET_NOT_FOUND,
    Reason.ACCESS_DENIED,
    Reason.HUB_UNAVAILABLE,
    Reason.STORE_UNAVAILABLE,
    Reason.INVALID_MODEL,  # it has no tokenizer
    Reason.MODEL_NOT_FOUND,  # the one that lends its chat template
)


def survey_model(channel: AgentChannel, model: ModelRecord) -> Outcome:
    job = channel.job()
    cpu_rates = probe_cpu(job.spec)
    inspection = Inspection(job, model, Path(job.scratch_dir), channel)
    inspection.check_model()
    teacher = teacher_of(job, channel, asks=False)
    try:
        rows = inspection.row_preparation().run(*open_sources(job), inspection.inherited_prompts(), teacher=teacher)
        inspection.find_untrained_tokens()
    except JobError as error:
        if error.reason not in _OUT_OF_REACH:
            raise
        rows, length = None, inspection.assumed_length
        logger.warning(f"The rows cannot be measured, so each counts as {length} tokens long. {error.message}")
    if rows:
        check_suites(job, model, channel)
    facts, warnings = inspection.conclude(rows, cpu_rates)
    facts.teacher_requests = teacher.open_requests if teacher and rows else None
    return Outcome(kind="Prepared", facts=facts, warnings=warnings)
