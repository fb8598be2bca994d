"""Replaces the stock attention with one that computes no padding, or with the device's fused kernel."""

from finetune_trainer.models.attention import PADDING_FREE
from finetune_trainer.models.sink_attention import WITH_SINKS
from finetune_trainer.models.transforms import Change, Target
from finetune_trainer.patches.transformers import attention_of, set_attention


class Attention(Change):
    def why_not(self, target: Target) -> str | None:
        if _name_of(target) is None:
            return f"The rows are padded, with transformers' {attention_of(target.model.config)}."
        return None

    def needs_proof(self, target: Target) -> bool:
        """Ours give the stock kernels a row or a block at a time, and the batches are made for them."""
        return False

    def apply(self, target: Target) -> None:
        set_attention(target.model.config, str(_name_of(target)))


def _name_of(target: Target) -> str | None:
    if target.plan.attends_in_blocks:
        return WITH_SINKS
    return PADDING_FREE if target.plan.padding_free else target.device.fused_attention(target.model)


CHANGE = Attention()
