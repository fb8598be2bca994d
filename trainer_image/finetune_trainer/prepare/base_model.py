"""The model that a job starts from, as prepare and `finetune plan` see it: with no weights."""

from peft import LoraConfig
from transformers import PreTrainedModel

from finetune_trainer.devices import support_of
from finetune_trainer.export.adapter_form import why_servers_need_it_merged
from finetune_trainer.models.adapters.lora import embedding_paths
from finetune_trainer.models.loading.classes import own_class
from finetune_trainer.models.loading.model import build_skeleton
from finetune_trainer.models.loading.stored_quantization import check_stored_quantization
from finetune_trainer.prepare.base_files import BaseFiles


class BaseModel(BaseFiles):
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
