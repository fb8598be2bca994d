"""Transforms that choose the attention function."""

from typing import Any

import torch

from finetune_trainer.models.attention import IN_ONE_KERNEL, PADDING_FREE
from finetune_trainer.models.joined_rows import spread_last_states
from finetune_trainer.models.sink_attention import WITH_SINKS
from finetune_trainer.models.transforms import ModelTransform, Target
from finetune_trainer.patches.transformers import attention_of, set_attention

_WINDOW_IN_THE_CHECK = 12


class Attention(ModelTransform):
    """Replaces the stock attention with one that computes no padding, or with the device's fused kernel."""

    needs_check = False  # ours give the stock kernels a row or a block at a time

    def why_not(self, target: Target) -> str | None:
        if _name_of(target) is None:
            return f"The rows are padded, with transformers' {attention_of(target.model.config)}."
        return None

    def apply(self, target: Target) -> None:
        set_attention(target.model.config, str(_name_of(target)))
        if target.plan.padding_free:
            spread_last_states(target.model)


def _name_of(target: Target) -> str | None:
    if target.plan.attends_in_blocks:
        return WITH_SINKS
    return PADDING_FREE if target.plan.padding_free else target.device.fused_attention(target.model)


class OneKernelAttention(ModelTransform):
    """Attends within all of a micro batch's rows in one flash kernel, in place of a call for each row."""

    def why_not(self, target: Target) -> str | None:
        if not target.plan.padding_free:
            return "The rows are padded."
        if not target.device.traits.runs_cuda or target.device.precision == "fp32":
            return "It needs an NVIDIA GPU, and 16 bits."
        return None

    def apply(self, target: Target) -> None:
        set_attention(target.model.config, IN_ONE_KERNEL)

    def checked_output(self, target: Target, batch: dict[str, Any]) -> torch.Tensor:
        for holder in (target.model.config, *target.model.modules()):
            if vars(holder).get("sliding_window"):
                holder.sliding_window = _WINDOW_IN_THE_CHECK
        return super().checked_output(target, batch)
