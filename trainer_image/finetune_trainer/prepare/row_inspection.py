"""Reads a job's rows with its tokenizer. It needs no torch for text, so `finetune data` starts quickly."""

from functools import cached_property
from pathlib import Path
from typing import Any

from finetune_api.protocol.job_file import JobFile
from finetune_trainer.data.images.collector import ImageCollector
from finetune_trainer.methods import method_of
from finetune_trainer.models.loading.tokenizer import build_tokenizer, embedded_tokens
from finetune_trainer.overlap.trained import TrainedPrompts, TrainedPromptsReader
from finetune_trainer.prepare.base_files import BaseFiles
from finetune_trainer.prepare.rows.lengths import LengthRule
from finetune_trainer.prepare.rows.preparation import RowPreparation
from finetune_trainer.prepare.rows.tokenizing import TokenCheck
from finetune_trainer.runtime.channel import AgentChannel


class RowInspection:
    """Rows are written to `folder`."""

    def __init__(self, job: JobFile, base: BaseFiles, folder: Path, channel: AgentChannel) -> None:
        self._job, self.base, self._folder, self._channel = job, base, folder, channel
        self.added_ids: list[int] = []

    @cached_property
    def tokenizer(self) -> Any:
        """The job's tokenizer. Building it sets `added_ids`."""
        tokenizer, self.added_ids = build_tokenizer(self._job, self.base.folder, self.base.adapter_folder)
        return tokenizer

    @property
    def assumed_length(self) -> int:
        """The tokens that each row counts as, if the rows cannot be read."""
        return LengthRule(self._job.spec, self.base.max_length).sequence_tokens

    def row_preparation(self) -> RowPreparation:
        spec, base, tokenizer = self._job.spec, self.base, self.tokenizer
        images = ImageCollector(self._job, base.folder, self._folder, base.why_no_images())
        encoder = method_of(spec).encoder(tokenizer, spec.dataset, base.max_length, images)
        image_token_id = None if images.why_no_images else getattr(base.config, "image_token_id", None)
        check = TokenCheck(tokenizer, embedded_tokens(spec, base.folder, self.added_ids), image_token_id)
        return RowPreparation(spec, encoder, self._folder, self._channel, check)

    def inherited_prompts(self) -> TrainedPrompts:
        """What the model has trained on, if it, its adapter or its teacher is another run's result."""
        reader = TrainedPromptsReader(self._job, self._job.spec.model.trust_remote_code, self._channel.beat)
        adapter, distill = self.base.adapter, self._job.spec.located(self._job.results).distill
        uris = adapter.record.uri if adapter else None, distill.teacher.uri if distill else None
        return reader.behind(self.base.record.uri, *uris)
