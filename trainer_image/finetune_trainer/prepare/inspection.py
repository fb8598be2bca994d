"""Finds a job's facts from its model and its rows. Prepare, `finetune plan` and `finetune data` share these steps."""

from functools import cached_property
from pathlib import Path
from typing import Any

from finetune_api.base import Json
from finetune_api.protocol.job_file import JobFile
from finetune_api.status.facts import CpuRates, Facts
from finetune_api.status.warnings import JobWarning
from finetune_trainer.data.images.collector import ImageCollector
from finetune_trainer.methods import method_of
from finetune_trainer.models.loading.tokenizer import build_tokenizer, embedded_tokens
from finetune_trainer.overlap.trained import TrainedPrompts, TrainedPromptsReader
from finetune_trainer.prepare.advice import model_warnings, training_warnings
from finetune_trainer.prepare.base_model import BaseModel
from finetune_trainer.prepare.cpu_probe import probe_again
from finetune_trainer.prepare.facts import assumed_row_facts, model_facts, row_facts
from finetune_trainer.prepare.measurements import with_measurements
from finetune_trainer.prepare.rows.lengths import LengthRule
from finetune_trainer.prepare.rows.preparation import PreparedRows, RowPreparation
from finetune_trainer.prepare.rows.tokenizing import TokenCheck
from finetune_trainer.prepare.untrained_tokens import find_untrained_tokens
from finetune_trainer.run.records import ModelRecord
from finetune_trainer.runtime.channel import AgentChannel


class Inspection:
    """The steps are apart, so that a caller can put its own checks between them. Rows are written to `folder`."""

    def __init__(self, job: JobFile, model: ModelRecord, folder: Path, channel: AgentChannel) -> None:
        self._job, self._folder, self._channel = job, folder, channel
        self.base = BaseModel(job, model)
        self.added_ids: list[int] = []
        self.untrained_ids: list[int] = []
        self._skeleton: Any = None
        self._model_facts: Json | None = None

    @cached_property
    def tokenizer(self) -> Any:
        """The job's tokenizer. Building it sets `added_ids`."""
        tokenizer, self.added_ids = build_tokenizer(self._job, self.base.folder, self.base.adapter_folder)
        return tokenizer

    @property
    def assumed_length(self) -> int:
        """The tokens that each row counts as, if the rows cannot be read."""
        return LengthRule(self._job.spec, self.base.max_length).sequence_tokens

    def check_model(self) -> None:
        self._skeleton = self.base.skeleton()

    def row_preparation(self) -> RowPreparation:
        spec, base, tokenizer = self._job.spec, self.base, self.tokenizer
        images = ImageCollector(self._job, base.folder, self._folder, base.why_no_images())
        encoder = method_of(spec).encoder(tokenizer, spec.dataset, base.max_length, images)
        image_token_id = None if images.why_no_images else getattr(base.config, "image_token_id", None)
        check = TokenCheck(tokenizer, embedded_tokens(spec, base.folder, self.added_ids), image_token_id)
        return RowPreparation(spec, encoder, self._folder, self._channel, check)

    def inherited_prompts(self) -> TrainedPrompts:
        """What the model has trained on, if it or its adapter is another run's result."""
        reader = TrainedPromptsReader(self._job, self._job.spec.model.trust_remote_code, self._channel.beat)
        return reader.behind(self.base.record.uri, self.base.adapter.record.uri if self.base.adapter else None)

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
        return self._model_facts

    def conclude(self, rows: PreparedRows | None, cpu_rates: CpuRates | None) -> tuple[Facts, list[JobWarning]]:
        """All the facts and warnings. `rows` is None if they cannot be read, and `cpu_rates` is the first reading."""
        spec, width = self._job.spec, self.model_facts()["hidden_size"]
        of_rows = row_facts(spec, rows, self._folder, width) if rows else assumed_row_facts(spec, self.assumed_length)
        facts = Facts(**self.model_facts(), **of_rows, cpu_rates=probe_again(spec, cpu_rates))
        facts = with_measurements(facts, self.base, rows.heaviest_row if rows else None, self._folder)
        warnings = training_warnings(facts.applied_to(spec), facts.total_steps) + model_warnings(self.base, facts)
        return facts, (rows.warnings if rows else []) + warnings
