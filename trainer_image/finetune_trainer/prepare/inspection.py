"""Finds a job's facts from its model and its rows. Prepare and `finetune plan` share these steps."""

from functools import cached_property
from pathlib import Path
from typing import Any

from finetune_api.base import Json
from finetune_api.protocol.job_file import JobFile
from finetune_api.status.facts import CpuRates, Facts
from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.inputs.teacher_model import resolve_teacher
from finetune_trainer.models.structure import fused_experts_of
from finetune_trainer.prepare.advice import training_warnings
from finetune_trainer.prepare.base_model import BaseModel
from finetune_trainer.prepare.cpu_probe import probe_again
from finetune_trainer.prepare.facts import assumed_row_facts, model_facts, row_facts
from finetune_trainer.prepare.measurements import with_measurements
from finetune_trainer.prepare.row_inspection import RowInspection
from finetune_trainer.prepare.rows.preparation import PreparedRows
from finetune_trainer.prepare.teacher_model import TeacherModel
from finetune_trainer.prepare.untrained_tokens import find_untrained_tokens
from finetune_trainer.run.records import ModelRecord
from finetune_trainer.runtime.channel import AgentChannel


class Inspection(RowInspection):
    """The steps are apart, so that a caller can put its own checks between them. Rows are written to `folder`."""

    base: BaseModel

    def __init__(self, job: JobFile, model: ModelRecord, folder: Path, channel: AgentChannel) -> None:
        super().__init__(job, BaseModel(job, model), folder, channel)
        self.untrained_ids: list[int] = []
        self.teacher_record = resolve_teacher(job)
        self._skeleton: Any = None
        self._model_facts: Json | None = None

    def check_model(self) -> None:
        self._skeleton = self.base.skeleton()

    @cached_property
    def _teacher(self) -> TeacherModel | None:
        record = self.teacher_record
        return TeacherModel(self._job, record, self.base, self.tokenizer) if record else None

    def find_untrained_tokens(self) -> None:
        """Comes after the rows are prepared. Such tokens train too, which changes the model's facts."""
        self.untrained_ids = find_untrained_tokens(self._job, self.base, self.tokenizer, self.added_ids, self._folder)
        if self.untrained_ids:
            self._model_facts = None

    def model_facts(self) -> Json:
        """Raises if the adapter does not suit the model. It uses the skeleton up, by putting the adapter on it."""
        if self._model_facts is None:
            skeleton, self._skeleton = self._skeleton or self.base.skeleton(), None
            self._model_facts = model_facts(self.base, skeleton, self.added_ids, self.untrained_ids)
            self._model_facts["teacher"] = self._teacher.facts if self._teacher else None
        return self._model_facts

    def conclude(self, rows: PreparedRows | None, cpu_rates: CpuRates | None) -> tuple[Facts, list[JobWarning]]:
        """All the facts and warnings. `rows` is None if they cannot be read, and `cpu_rates` is the first reading."""
        spec, width = self._job.spec, self.model_facts()["hidden_size"]
        of_rows = row_facts(spec, rows, self._folder, width) if rows else assumed_row_facts(spec, self.assumed_length)
        facts = Facts(**self.model_facts(), **of_rows, cpu_rates=probe_again(spec, cpu_rates))
        if self._teacher and rows:
            self._teacher.check_length(facts.longest_row)
        facts = with_measurements(facts, self.base, rows.heaviest_row if rows else None, self._folder)
        warnings = training_warnings(facts.applied_to(spec), facts.total_steps) + _model_warnings(self.base, facts)
        return facts, (rows.warnings if rows else []) + warnings


def _model_warnings(base: BaseModel, facts: Facts) -> list[JobWarning]:
    shape, bits = facts.shape, base.spec.model.quantization
    if bits == "none" or not shape or not fused_experts_of(base.skeleton()):
        return []
    message = (
        f"model.quantization {bits} shrinks only {shape.quantizable / facts.parameters:.0%} of the weights, since "
        "bitsandbytes cannot quantize this model's experts. The plan counts them whole. Remove the field, and let "
        "ZeRO-3 split them over more devices."
    )
    return [warning(WarningReason.EXPERTS_NOT_QUANTIZED, message)]
