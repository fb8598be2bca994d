"""TRL's Triton kernels for the log-probabilities of tokens, which it takes on a GPU wherever Triton is installed."""

import importlib.util
from typing import Any

import torch

from finetune_trainer.data.tokens.encoding import IGNORED
from finetune_trainer.models.transforms import Change, Target
from finetune_trainer.patches.trl import use_triton_head

_OUTPUTS = ("log_probs", "entropy", "log_sum_sq_probs")  # the run's method has asked for some of them


class TritonHead(Change):
    is_on_by_default = True

    def why_not(self, target: Target) -> str | None:
        if not target.device.traits.runs_cuda:
            return "It needs an NVIDIA GPU."
        if "learnedLogits" in target.applied:
            return "learnedLogits takes its place."
        return None if importlib.util.find_spec("triton") else "Triton is not installed."

    def apply(self, target: Target) -> None:
        use_triton_head(True)

    def leave_out(self, target: Target) -> None:
        use_triton_head(False)

    def probe(self, target: Target, batch: dict[str, Any]) -> torch.Tensor:
        use_triton_head("tritonHead" in target.applied)  # the switch is the process's, and the two models take turns
        labels = batch["input_ids"].masked_fill(batch["input_ids"] % 5 == 0, IGNORED)
        outputs = target.model(**batch, labels=labels, fused_lm_head=True)
        return torch.stack([each for name in _OUTPUTS if (each := getattr(outputs, name)) is not None])


CHANGE = TritonHead()
