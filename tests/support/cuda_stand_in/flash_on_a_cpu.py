"""The flash kernel for rows of several lengths, computed on the CPU. torch's own varlen_attn calls it.

It refuses what mha_varlen_fwd in torch's source refuses, and lays its results out in the same way.
"""

import itertools

import torch

_LIBRARY = torch.library.Library("aten", "IMPL")


def _rows(query, key, value, bounds, is_causal, scale, left, right):
    """Yields each row's stretches of queries and of keys, its weights, and its keys and values for every head.

    A row's last query is that of its last key, as in mask.h.
    """
    offsets, key_offsets, most_queries, most_keys = bounds
    if query.dtype not in (torch.float16, torch.bfloat16) or not query.dtype == key.dtype == value.dtype:
        raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
    if query.shape[-1] % 8 or query.shape[-1] > 256 or key.shape != value.shape:
        raise RuntimeError("head_size must be a multiple of 8, at most 256, and the same for keys and values")
    if offsets.dtype != torch.int32 or any(each.stride(-1) != 1 for each in (query, key, value)):
        raise RuntimeError("cu_seqlens must be int32, and the last dimension contiguous")
    stretches = ([slice(*each) for each in itertools.pairwise(ends.tolist())] for ends in (offsets, key_offsets))
    for row, its_keys in zip(*stretches, strict=True):
        keys, values = (each[its_keys].repeat_interleave(query.shape[1] // key.shape[1], 1) for each in (key, value))
        seen, ahead = torch.ones(len(query[row]), len(keys), dtype=torch.bool), len(keys) - len(query[row])
        assert len(seen) <= most_queries
        assert len(keys) <= most_keys
        seen = seen.tril(ahead + (0 if is_causal else right)) if is_causal or right >= 0 else seen
        seen = seen.triu(ahead - left) if left >= 0 else seen
        scores = torch.einsum("qhd,khd->hqk", query[row].float(), keys.float()) * scale
        yield row, its_keys, scores.masked_fill(~seen, -torch.inf), keys.float(), values.float()


def _options(query, scale=None, window_size_left=-1, window_size_right=-1, **_):
    return scale or query.shape[-1] ** -0.5, window_size_left, window_size_right


@torch.autocast("cpu", enabled=False)
def _forward(query, key, value, *arguments, **options):
    *bounds, _dropout, is_causal, _return_debug_mask = arguments
    output, sums = torch.empty_like(query), torch.empty(query.shape[1], len(query))
    for row, _, scores, _, values in _rows(query, key, value, bounds, is_causal, *_options(query, **options)):
        output[row], sums[:, row] = torch.einsum("hqk,khd->qhd", scores.softmax(-1), values), scores.logsumexp(-1)
    return output, sums, torch.zeros(2, dtype=torch.uint64), torch.empty(()), torch.empty(0)


@torch.autocast("cpu", enabled=False)
def _backward(of_output, query, key, value, output, sums, *arguments, **options):
    *bounds, _dropout, is_causal = arguments[:6]
    of_query, of_key, of_value = map(torch.empty_like, (query, key, value))
    scale, *window = _options(query, **options)
    for row, its_keys, scores, keys, values in _rows(query, key, value, bounds, is_causal, scale, *window):
        weights, arriving = scores.softmax(-1), of_output[row].float()
        of_weights = torch.einsum("qhd,khd->hqk", arriving, values)
        of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True)) * scale
        of_query[row] = torch.einsum("hqk,khd->qhd", of_scores, keys)
        for whole, left, right in ((of_key, of_scores, query[row].float()), (of_value, weights, arriving)):
            whole[its_keys] = torch.einsum("hqk,qhd->khd", left, right).unflatten(1, (key.shape[1], -1)).sum(2)
    return of_query, of_key, of_value


_LIBRARY.impl("_flash_attention_forward", _forward, "CPU")
_LIBRARY.impl("_flash_attention_backward", _backward, "CPU")
