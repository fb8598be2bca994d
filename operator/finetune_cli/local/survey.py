"""What prepare would find on the job's devices, with no device at hand. For `finetune plan` and `finetune data`."""

from finetune_api.status.plan import Hardware
from finetune_api.status.reports import Outcome
from finetune_cli.local.trainer import LocalTrainer, unless_failed
from finetune_operator.planning.advice import row_limit
from finetune_operator.planning.deepspeed_input import read_overrides
from finetune_operator.planning.nodes import assumed_device_bytes


def survey(trainer: LocalTrainer, deepspeed_text: str | None) -> Outcome:
    """If a few rows are too long for the devices, it sets the trainer's row_limit, and surveys the rest."""
    spec = trainer.job.spec
    surveyed = unless_failed(trainer.start("survey", spec))
    assert surveyed.facts
    overrides = read_overrides(spec, deepspeed_text, surveyed.facts.global_batch_size)
    assumed = Hardware(device_bytes=assumed_device_bytes(spec), source="attempt")
    trainer.row_limit = row_limit(
        spec, surveyed.facts, overrides, Hardware() if spec.compute.device.is_host else assumed
    )
    return unless_failed(trainer.start("survey", spec)) if trainer.row_limit else surveyed
