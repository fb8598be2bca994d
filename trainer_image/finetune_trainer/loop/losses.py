"""Log-probabilities and the summed loss, without the statistics that TRL computes, gathers and waits for."""

import inspect
from types import SimpleNamespace
from typing import Any

import torch

from finetune_trainer.data.tokens.encoding import IGNORED


def can_keep_logits(model: Any) -> bool:
    return "logits_to_keep" in inspect.signature(type(model).forward).parameters


def with_learned_tokens(collate: Any, model: Any, rows: list[Any]) -> Any:
    """Adds the learned tokens' places to a batch, if the model takes them. Finding them on the device would wait."""
    batch = collate(rows)
    if getattr(model, "takes_learned_tokens", False):
        shifted = torch.nn.functional.pad(batch["labels"][:, 1:], (0, 1), value=IGNORED)
        targets = batch.get("shift_labels", shifted).flatten()
        batch["learned"] = (targets != IGNORED).nonzero().flatten()
        batch["targets"] = targets[batch["learned"]]
    return batch


def token_log_probs(model: Any, inputs: dict[str, Any], *, whole_logits: bool, **options: Any) -> Any:
    """Runs the model. The result has `label_mask`, the learned tokens, and their `log_probs`, which are 0 elsewhere.

    Off a GPU, TRL's fused head computes every position's logits, twice. `whole_logits` takes the learned ones', once.
    """
    if not whole_logits:
        return model(**inputs, **options, fused_lm_head=True)
    targets = inputs.get("shift_labels", inputs["labels"][:, 1:])
    learned = targets != IGNORED
    positions = learned.any(dim=0).nonzero().flatten() if learned.any() else targets.new_zeros(1)
    logits = model(**_without_labels(inputs), logits_to_keep=positions, use_cache=False).logits.flatten(0, 1).float()
    targets = targets[:, positions].flatten()
    losses = torch.nn.functional.cross_entropy(logits, targets, ignore_index=IGNORED, reduction="none")
    return SimpleNamespace(log_probs=-losses, label_mask=targets != IGNORED)


def summed_loss(model: Any, inputs: dict[str, Any], *, whole_logits: bool) -> tuple[torch.Tensor, Any]:
    """A micro batch's summed loss, and the number of tokens in it."""
    if "learned" in inputs:
        return model(**_without_labels(inputs))["loss"], len(inputs["learned"])
    outputs = token_log_probs(model, inputs, whole_logits=whole_logits)
    return -outputs.log_probs.sum(), outputs.label_mask.sum()


def _without_labels(inputs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if name not in ("labels", "shift_labels")}
