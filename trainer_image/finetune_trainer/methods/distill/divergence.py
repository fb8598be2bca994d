"""How far the student's next-token probabilities are from the teacher's."""

import math
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from finetune_api.status.plan import TOKENS_IN_A_DIVERGENCE


def logits_at(model: Any, bare_model: Any, inputs: dict[str, Any], places: torch.Tensor) -> torch.Tensor:
    """A line of logits for each of those places in the flattened rows, with whatever the model does to its logits."""
    head = bare_model.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, states: states[0].flatten(0, 1)[places][None]):
        return model(**inputs, use_cache=False).logits.squeeze(0)


def summed_divergence(student: torch.Tensor, teacher: torch.Tensor, beta: float, temperature: float) -> torch.Tensor:
    """As in TRL, `beta` 0 is KL(teacher, student), 1 is the reverse, and any between is a Jensen-Shannon divergence."""
    width = min(student.shape[1], teacher.shape[1])  # the sizes of one family pad their vocabulary differently
    blocks = zip(*(each[:, :width].split(TOKENS_IN_A_DIVERGENCE) for each in (student, teacher)), strict=True)
    sums = [checkpoint(_of_a_block, *each, beta, temperature, use_reentrant=False) for each in blocks]
    return torch.stack(sums).sum()


def _of_a_block(student: torch.Tensor, teacher: torch.Tensor, beta: float, temperature: float) -> torch.Tensor:
    student, teacher = ((each.float() / temperature).log_softmax(dim=1) for each in (student, teacher))
    if beta in (0, 1):
        return _kl(student, teacher) if beta else _kl(teacher, student)
    mixture = torch.logaddexp(student + math.log1p(-beta), teacher + math.log(beta))
    return beta * _kl(teacher, mixture) + (1 - beta) * _kl(student, mixture)


def _kl(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Of log-probabilities."""
    return (first.exp() * (first - second)).sum()
