"""Attention over rows that several ranks share, by DeepSpeed's Ulysses.

Each rank holds a slice of the tokens. For attention they trade that for all the tokens of some heads, and back.
"""

import math
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface

from finetune_trainer.models.attention import OUR_PREFIX
from finetune_trainer.models.transforms import ModelTransform, Target
from finetune_trainer.patches.deepspeed import init_deepspeed_distributed
from finetune_trainer.patches.transformers import attention_of, set_attention

_NAME = f"{OUR_PREFIX}split_rows"
_TOKENS, _HEADS = 1, 2  # the dimensions that Ulysses gathers and scatters


class SequenceParallel(ModelTransform):
    needs_check = False

    def why_not(self, target: Target) -> str | None:
        return "Each row is on one device." if target.plan.layout.sequence_parallel == 1 else None

    def apply(self, target: Target) -> None:
        _split_rows(target.model.config, target.plan.layout.sequence_parallel)


def _split_rows(config: Any, ranks: int) -> None:
    from deepspeed.sequence.layer import DistributedAttention

    init_deepspeed_distributed(torch.distributed.get_backend())
    neighbours, _ = torch.distributed.new_subgroups(ranks)
    with_some_heads = partial(_by_token, AttentionInterface()[attention_of(config)])
    ulysses = DistributedAttention(with_some_heads, neighbours, scatter_idx=_HEADS, gather_idx=_TOKENS)

    def attend(module: Any, query: Any, key: Any, value: Any, attention_mask: None, **options: Any) -> Any:
        copies = math.lcm(key.shape[1], ranks) // key.shape[1]  # so that every rank gets the keys of its queries
        if copies > 1:
            key, value = key.repeat_interleave(copies, dim=1), value.repeat_interleave(copies, dim=1)
        by_token = (each.to(value.dtype).transpose(1, 2) for each in (query, key, value))
        return ulysses(*by_token, batch_dim_idx=0, module=module, **options), None

    AttentionInterface.register(_NAME, torch.compiler.disable(attend))
    set_attention(config, _NAME)


def _by_token(attend: Any, query: Any, key: Any, value: Any, *, module: Any, **options: Any) -> torch.Tensor:
    by_head = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    return attend(module, *by_head, None, **options)[0]
