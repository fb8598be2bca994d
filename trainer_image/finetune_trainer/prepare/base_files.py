"""What the small files of the model that a job starts from say. Reading them needs no torch."""

from functools import cached_property
from typing import Any

from finetune_api.catalog.traits import METHODS
from finetune_api.protocol.job_file import JobFile
from finetune_trainer.inputs.model_files import fetch_model, small_files
from finetune_trainer.models.adapters.first_adapter_files import class_for, fetch_first_adapter
from finetune_trainer.models.loading.classes import takes_images
from finetune_trainer.models.loading.config import load_config
from finetune_trainer.prepare.rows.lengths import longest_row_allowed
from finetune_trainer.run.records import AutoClass, ModelRecord


class BaseFiles:
    def __init__(self, job: JobFile, record: ModelRecord) -> None:
        self._job, self.spec, self.record = job, job.spec, record
        self.folder = fetch_model(job, "model.uri", record, small_files(record))
        self.adapter = fetch_first_adapter(job)
        self.adapter_folder = self.adapter.folder if self.adapter else None

    @cached_property
    def config(self) -> Any:
        return load_config(self.spec, self.folder)

    @cached_property
    def auto_class(self) -> AutoClass:
        return class_for(self.config, self.adapter_folder)

    @cached_property
    def max_length(self) -> int:
        return longest_row_allowed(self._job, self.folder)

    def why_no_images(self) -> str | None:
        spec = self.spec
        if not (self.folder / "config.json").exists() or not takes_images(self.config, self.auto_class):
            culprit = "lora.from is an adapter for text alone" if self.adapter else f"{spec.model.uri} takes only text"
            return f"{culprit}. Name a model that takes images, or remove them"
        if not spec.method_traits.takes_images:
            others = " or ".join(name for name, each in METHODS.items() if each.takes_images)
            return f"method {spec.method} takes only text. Use {others}"
        if spec.compute.device.needs_fixed_shapes:
            return f"compute.accelerator {spec.compute.accelerator} takes only text. Use nvidia or cpu"
        return None
