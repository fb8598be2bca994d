"""Attention with sinks, as gpt-oss has it, in memory that grows with a row's length and not with its square.

No fused kernel of torch takes a sink, and transformers' eager attention keeps every score for the backward pass. This
attends with a block of queries at a time, and computes the block's scores again in that pass.
"""

from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from finetune_api.status.facts import QUERIES_IN_A_BLOCK
from finetune_trainer.patches.transformers import attention_of

WITH_SINKS = "blocks_with_sinks"
_TESTED = ("gpt_oss",)


def can_attend_in_blocks(model: PreTrainedModel) -> bool:
    config = model.config
    return config.model_type in _TESTED and attention_of(config) == "eager" and not config.attention_dropout


def attend_in_blocks(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    s_aux: torch.Tensor,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Takes (rows, heads, tokens, size), and returns (rows, tokens, heads, size). The mask is 0 for padding."""
    keys = key.shape[2]
    cached = keys - query.shape[2]
    rows = attention_mask[:, -keys:] if attention_mask is not None else query.new_ones(1, keys, dtype=torch.long)
    outputs = []
    for number, queries in enumerate(query.split(QUERIES_IN_A_BLOCK, dim=2)):
        start = cached + number * QUERIES_IN_A_BLOCK
        seen = slice(max(0, start - sliding_window + 1) if sliding_window else 0, start + queries.shape[2])
        block = queries, key[:, :, seen], value[:, :, seen], s_aux, rows[:, seen], scaling, sliding_window
        outputs.append(checkpoint(_attend, *block, use_reentrant=False, preserve_rng_state=False).transpose(1, 2))
    return torch.cat(outputs, dim=1), None


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    sinks: torch.Tensor,
    rows: torch.Tensor,
    scale: float,
    window: int | None,
) -> torch.Tensor:
    """Attention for one block of queries, which are the tokens of the last keys."""
    queries, keys = query.shape[2], key.shape[2]
    visible = torch.ones(queries, keys, dtype=torch.bool, device=query.device).tril(keys - queries)
    visible = visible.triu(keys - queries - window + 1) if window else visible
    visible = visible & (rows[:, None, :] == rows[:, -queries:, None])
    grouped = query.unflatten(1, (key.shape[1], -1)) * scale
    scores = torch.einsum("rgnqd,rgkd->rgnqk", grouped, key).float().masked_fill_(~visible[:, None, None], -torch.inf)
    # A sink takes its share of the attention, and has no value.
    sink = sinks.float().view(1, key.shape[1], -1, 1, 1).expand(*scores.shape[:-1], 1)
    weights = torch.cat([scores, sink], dim=-1).softmax(-1)[..., :-1]
    return torch.einsum("rgnqk,rgkd->rgnqd", weights.to(value.dtype), value).flatten(1, 2)


def _padding(attention_mask: torch.Tensor | None = None, **_: Any) -> torch.Tensor | None:
    return attention_mask


AttentionInterface.register(WITH_SINKS, torch.compiler.disable(attend_in_blocks))
AttentionMaskInterface.register(WITH_SINKS, _padding)
