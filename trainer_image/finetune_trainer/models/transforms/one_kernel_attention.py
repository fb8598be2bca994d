"""Attends within all of a micro batch's rows in one flash kernel, in place of a call for each row."""

from typing import Any

import torch

from finetune_trainer.models.attention import IN_ONE_KERNEL
from finetune_trainer.models.transforms import Change, Target
from finetune_trainer.patches.transformers import set_attention

_WINDOW_WITHIN_THE_PROOFS_ROWS = 12


class OneKernelAttention(Change):
    def why_not(self, target: Target) -> str | None:
        if not target.plan.padding_free:
            return "The rows are padded."
        if not target.device.traits.runs_cuda or target.device.precision == "fp32":
            return "It needs an NVIDIA GPU, and 16 bits."
        return None

    def apply(self, target: Target) -> None:
        set_attention(target.model.config, IN_ONE_KERNEL)

    def probe(self, target: Target, batch: dict[str, Any]) -> torch.Tensor:
        for holder in (target.model.config, *target.model.modules()):
            if vars(holder).get("sliding_window"):
                holder.sliding_window = _WINDOW_WITHIN_THE_PROOFS_ROWS
        return super().probe(target, batch)


CHANGE = OneKernelAttention()
