"""Attention over rows that are joined into one sequence, so that no padding is computed and no row sees another.

transformers offers that only through the flash-attn package or a kernel from the Hub. This needs torch alone.

A row whose start is another's has queries only for its rest, and gathers the keys and values of all its tokens.
"""

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch.nn.attention import varlen
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedModel

from finetune_trainer.patches.transformers import attention_of, set_attention

OUR_PREFIX = "finetune_"  # of every attention function that this project registers
PADDING_FREE = f"{OUR_PREFIX}rows"
IN_ONE_KERNEL = f"{OUR_PREFIX}rows_in_one_kernel"
# torch 2.11 takes fewer heads of keys unasked.
_GROUPED = {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen.varlen_attn).parameters else {}
_PLAIN_LAYERS = {"full_attention", "sliding_attention"}
# A test compares each with its rows alone. Others, such as PhiMoE, look just as fit and give other losses.
_TESTED = """
    apertus arcee cohere cohere2 deepseek_v3 ernie4_5 ernie4_5_moe exaone4 gemma gemma3_text glm glm4 glm4_moe gpt2
    gpt_bigcode gpt_neox granite granitemoe helium hunyuan_v1_dense internlm3 llama minimax_m2 ministral mistral mixtral
    olmo olmo2 olmo3 olmoe opt phi phi3 qwen2 qwen2_moe qwen3 qwen3_moe seed_oss smollm3 starcoder2
"""
PADDING_FREE_MODELS = frozenset(_TESTED.split())


def can_go_padding_free(model: PreTrainedModel) -> bool:
    """Whether the model is known to give the same losses on joined rows as on padded ones."""
    config = model.config
    return bool(
        config.model_type in PADDING_FREE_MODELS
        and type(model.base_model).__module__.startswith("transformers.models.")  # and no code of its own
        and attention_of(config) == "sdpa"
        and set(getattr(config, "layer_types", None) or []) <= _PLAIN_LAYERS
        and all(getattr(each, "is_causal", True) for each in model.modules())
        and not _scales_by_length(config)
    )


def _scales_by_length(config: Any) -> bool:
    """Whether its rotary embeddings depend on the longest row of the micro batch."""
    return any(kind in str(getattr(config, "rope_parameters", "")) for kind in ("'dynamic'", "'longrope'"))


@contextmanager
def attending_with(model: Any, name: str) -> Iterator[None]:
    before = attention_of(model.config)
    set_attention(model.config, name)
    try:
        yield
    finally:
        set_attention(model.config, before)


def with_stock_attention(model: Any) -> AbstractContextManager[None]:
    """A context with transformers' own attention, since generating needs the cache and its masks."""
    return attending_with(model, "sdpa") if attention_of(model.config).startswith(OUR_PREFIX) else nullcontext()


def row_bounds(lengths: tuple[int, ...]) -> dict[str, Any]:
    """What attention needs of a batch. Reading a length from the device would make every layer wait for it."""
    return {"row_lengths": lengths, "row_offsets": _offsets(lengths), "longest_row": max(lengths)}


def shared_bounds(seen: list[Any]) -> dict[str, Any]:
    """What it also needs if rows share their starts. `seen` has the places of each row's keys."""
    lengths, places = tuple(map(len, seen)), torch.from_numpy(np.concatenate(seen))
    return {"key_places": places, "key_lengths": lengths, "key_offsets": _offsets(lengths), "most_keys": max(lengths)}


def _offsets(lengths: tuple[int, ...]) -> torch.Tensor:
    return torch.tensor([0, *accumulate(lengths)], dtype=torch.int32)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _attend_row_by_row(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    row_lengths: tuple[int, ...],
    key_lengths: tuple[int, ...] | None = None,
    key_places: torch.Tensor | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Takes (1, heads, tokens, size), and returns (1, tokens, heads, size)."""
    query, key, value = autocast(query, _gathered(key, key_places), _gathered(value, key_places))
    if query.is_cuda:  # there, only the flash kernel takes fewer heads of keys
        key, value = (each.repeat_interleave(query.shape[1] // each.shape[1], dim=1) for each in (key, value))
    attend = partial(scaled_dot_product_attention, dropout_p=dropout, scale=scaling, enable_gqa=not query.is_cuda)
    keys, values = (each.split(key_lengths or row_lengths, dim=2) for each in (key, value))
    rows = zip(query.split(row_lengths, dim=2), keys, values, strict=True)
    return torch.cat([_attend_in_a_row(attend, *row, sliding_window).transpose(1, 2) for row in rows], dim=1), None


def _attend_in_a_row(attend: Any, query: Any, key: Any, value: Any, window: int | None) -> Any:
    """The queries are those of the row's last tokens."""
    queries, keys = query.shape[2], key.shape[2]
    shared, reach = keys - queries, min(window or keys, keys)
    if reach == keys and not shared:
        return attend(query, key, value, is_causal=True)
    if reach == keys and shared < queries:  # the causal kernel skips half of the pairs, which outweighs idle queries
        return attend(torch.nn.functional.pad(query, (0, 0, shared, 0)), key, value, is_causal=True)[:, :, shared:]
    # With the queries reversed, each line of the mask is the one before it moved by a key. So one vector holds it.
    line = query.new_full((keys + queries,), -torch.inf)
    line[keys - reach : keys] = 0
    return attend(query.flip(2), key, value, line.as_strided((queries, keys), (1, 1))).flip(2)


def _gathered(states: torch.Tensor, places: torch.Tensor | None) -> torch.Tensor:
    """Through fp32, since a shared token's gradient is a sum over many rows."""
    return states if places is None else states.float().index_select(2, places).to(states.dtype)


def _attend_in_one_kernel(
    module: torch.nn.Module, query: Any, key: Any, value: Any, attention_mask: None, **options: Any
) -> tuple[torch.Tensor, None]:
    """Where a row has more keys than queries, the kernel takes the queries for its last tokens."""
    if options.get("dropout"):  # the kernel has none
        return _attend_row_by_row(module, query, key, value, None, **options)  # type: ignore[no-any-return]
    size, window = value.shape[-1], options.get("sliding_window")
    key, value = (_gathered(each, options.get("key_places")) for each in (key, value))
    if size < query.shape[-1]:  # as in DeepSeek's, while the kernel takes one size
        value = torch.nn.functional.pad(value, (0, query.shape[-1] - size))
    by_token = [each[0].transpose(0, 1) for each in autocast(query, key, value)]
    offsets, longest = options["row_offsets"], options["longest_row"]
    bounds = offsets, options.get("key_offsets", offsets), longest, options.get("most_keys", longest)
    reach = (window - 1 if window else -1, 0)
    output = varlen.varlen_attn(*by_token, *bounds, scale=options.get("scaling"), window_size=reach, **_GROUPED)
    return output[None, ..., :size], None


def autocast(*tensors: torch.Tensor) -> list[torch.Tensor]:
    """Casts to autocast's type again, after the rotary embedding of an fp32 model has undone that."""
    kind = tensors[0].device.type
    return [each.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else each for each in tensors]


AttentionInterface.register(PADDING_FREE, _attend_row_by_row)
AttentionInterface.register(IN_ONE_KERNEL, _attend_in_one_kernel)
