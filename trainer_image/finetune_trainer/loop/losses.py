"""A micro batch's summed loss, without the statistics that TRL computes, gathers and waits for beside it."""

import inspect
from typing import Any

import torch

from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_trainer.data.tokens.encoding import IGNORED


def can_keep_logits(model: Any) -> bool:
    return "logits_to_keep" in inspect.signature(type(model).forward).parameters


def unlike_trl(spec: JobSpec) -> JobError:
    return JobError(
        Reason.INVALID_MODEL,
        f"model.uri: {spec.model.uri} does something to its logits that TRL's loss leaves out, so this job would learn "
        "the wrong thing. Name another model, or try sft with the plain loss: no label smoothing, and "
        "router_aux_loss_coef: 0 in training.extraArgs if it has experts.",
    )


def with_learned_tokens(collate: Any, model: Any, rows: list[Any]) -> Any:
    """Finds them on the host, if the model takes them. On the device, that would make the step wait."""
    batch = collate(rows)
    if getattr(model, "takes_learned_tokens", False):
        shifted = torch.nn.functional.pad(batch["labels"][:, 1:], (0, 1), value=IGNORED)
        targets = batch.get("shift_labels", shifted).flatten()
        batch["learned"] = (targets != IGNORED).nonzero().flatten()
        batch["targets"] = targets[batch["learned"]]
    return batch


def summed_loss(model: Any, inputs: dict[str, Any], *, whole_logits: bool) -> tuple[torch.Tensor, Any]:
    """Also returns the number of tokens in it."""
    if "learned" in inputs:
        return model(**_without_labels(inputs))["loss"], len(inputs["learned"])
    if not whole_logits:
        outputs = model(**inputs, fused_lm_head=True)
        return -outputs.log_probs.sum(), outputs.label_mask.sum()
    logits, targets = _learned_logits(model, inputs)
    loss = torch.nn.functional.cross_entropy(logits, targets, ignore_index=IGNORED, reduction="sum")
    return loss, (targets != IGNORED).sum()


def learned_log_probs(model: Any, inputs: dict[str, Any]) -> torch.Tensor:
    """From whole logits, row after row."""
    logits, targets = _learned_logits(model, inputs)
    return -torch.nn.functional.cross_entropy(logits, targets, ignore_index=IGNORED, reduction="none")[
        targets != IGNORED
    ]


def _learned_logits(model: Any, inputs: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """Off a GPU, TRL's chunked head computes every position's logits, twice. This computes the learned ones', once."""
    targets = inputs.get("shift_labels", inputs["labels"][:, 1:])
    learned = targets != IGNORED
    positions = learned.any(dim=0).nonzero().flatten() if learned.any() else targets.new_zeros(1)
    logits = model(**_without_labels(inputs), logits_to_keep=positions, use_cache=False).logits
    return logits.flatten(0, 1).float(), targets[:, positions].flatten()


def _without_labels(inputs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if name not in ("labels", "shift_labels")}
