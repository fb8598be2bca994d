"""The model that a job starts from, as prepare, `finetune plan` and `finetune data` all see it: with no weights."""

from functools import cached_property
from typing import Any

from peft import LoraConfig
from transformers import PreTrainedModel

from finetune_api.catalog.traits import METHODS
from finetune_api.protocol.job_file import JobFile
from finetune_trainer.devices import support_of
from finetune_trainer.export.adapter_form import why_servers_need_it_merged
from finetune_trainer.inputs.model_files import fetch_model, small_files
from finetune_trainer.models.adapters.first_adapter import class_for, fetch_first_adapter
from finetune_trainer.models.adapters.lora import embedding_paths
from finetune_trainer.models.loading.classes import own_class, takes_images
from finetune_trainer.models.loading.model import build_skeleton, load_config
from finetune_trainer.models.loading.stored_quantization import check_stored_quantization
from finetune_trainer.prepare.rows.lengths import longest_row_allowed
from finetune_trainer.run.records import AutoClass, ModelRecord


class BaseModel:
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

    def skeleton(self) -> PreTrainedModel:
        check_stored_quantization(self.spec, self.config)
        skeleton = build_skeleton(self.spec, self.folder, self.auto_class)
        support_of(self.spec.compute.device).check_model(self.spec, skeleton)
        return skeleton

    def why_adapter_needs_merging(self, adapter: LoraConfig) -> str | None:
        return why_servers_need_it_merged(
            adapter.to_dict(),
            embedding_paths(self.skeleton()),
            is_quantized=self.spec.model.quantization != "none",
            is_for_text_alone=self.auto_class != own_class(self.config),
        )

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
