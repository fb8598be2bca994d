"""Leaves the adapters' casts to autocast. PEFT would cast each input to fp32 first, and that copy would be kept."""

import torch
from peft.tuners.lora import LoraLayer

from finetune_trainer.models.transforms import Change, Target


class AdapterCasts(Change):
    def why_not(self, target: Target) -> str | None:
        if not target.autocasts:
            return "Nothing runs under autocast."
        return None if _plain_adapters(target) else "No layer has a plain adapter."

    def needs_proof(self, target: Target) -> bool:
        return False

    def apply(self, target: Target) -> None:
        for module in _plain_adapters(target):
            module.cast_input_dtype_enabled = False


def _plain_adapters(target: Target) -> list[LoraLayer]:
    return [
        module
        for module in target.model.modules()
        if isinstance(module, LoraLayer) and not module.lora_variant and type(module.base_layer) is torch.nn.Linear
    ]


CHANGE = AdapterCasts()
