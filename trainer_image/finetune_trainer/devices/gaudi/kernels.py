"""Habana's fused kernels, each in the form of the torch function that it replaces. Imports only in the Gaudi image."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from habana_frameworks.torch.hpex.kernels import FusedSDPA
from habana_frameworks.torch.hpex.normalization import FusedClipNorm
from habana_frameworks.torch.hpex.optimizers import FusedAdamW


class AdamW(FusedAdamW):
    """Counts the steps of each weight, as torch's does.

    Habana's counts the calls for each group. ZeRO-3 makes several in a step, one for each slice of a large model, and
    a checkpoint from another kind of device has no such count. Either would spoil the bias correction.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        counts: dict[torch.Tensor, int] = {}
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                group["step"] = max(int(self.state[weight].get("step", 0)) for weight in weights)
                counts |= dict.fromkeys(weights, group["step"] + 1)
        loss = super().step(closure)
        for weight, count in counts.items():
            self.state[weight]["step"] = count
        return loss


def clip_grad_norm(weights: Iterable[torch.Tensor], max_norm: float) -> torch.Tensor:
    """Clips the gradients, and returns their norm before that."""
    trained = [weight for weight in weights if weight.requires_grad]  # it computes in the type of the first one
    return FusedClipNorm(trained, max_norm).clip_norm(trained)


def causal_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    dropout: float,
    scale: float | None,
) -> torch.Tensor:
    """A mask is true where a token may look, and is causal itself. Keys and values may have fewer heads."""
    if mask is not None:  # the kernel adds it to the scores
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, torch.finfo(query.dtype).min)
    softmax_mode, recompute = "None", True  # the exact softmax, and no matrix of scores kept for the backward pass
    return FusedSDPA.apply(query, key, value, mask, dropout, mask is None, scale, softmax_mode, recompute)
