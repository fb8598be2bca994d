"""Which prompts are answered together: those of like length, as many as the memory beside the weights holds."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from finetune_api.status.facts import Facts

_WORKING_WIDTHS = 24  # a Llama layer's values for one token, in widths
_LOGIT_BYTES = 16  # generate keeps a few fp32 copies of each row's last logits
_SPARE_COLUMNS = 256  # of a slot, which cost too little to end a band for
_MOST_IN_A_BAND = 8192  # whose prompts are all held


def row_bytes(config: Any, facts: Facts, value_bytes: int, new_tokens: int) -> Callable[[int], float]:
    """The cache of keys and values, twice since it is copied as it grows, beside one layer's work on the prompt."""
    heads = getattr(config, "num_attention_heads", None) or 1
    shared, head = getattr(config, "num_key_value_heads", None), getattr(config, "head_dim", None)
    width = (shared if isinstance(shared, int) else heads) * (head or facts.hidden_size // heads)
    cached = 2 * (facts.layers + 2) * width * value_bytes
    shape = facts.shape
    working = ((shape and shape.working) or _WORKING_WIDTHS * facts.hidden_size) * value_bytes / 2  # no gradients
    # A padded batch has a mask, and an eager attention every score.
    squared = 12 * heads if shape and shape.attention == "eager" else 2 * value_bytes
    fixed = config.vocab_size * _LOGIT_BYTES + ((shape.tower_bytes or 0) + (shape.pixel_bytes or 0) if shape else 0)
    return lambda length: (length + new_tokens) * cached + length * working + length**2 * squared + fixed


def rounds_of(
    lengths: dict[int, int], kind_of: Callable[[int], Any], rows_that_fit: Callable[[int], int], ranks: int
) -> Iterator[list[list[int]]]:
    """Each round has a batch of keys for each rank, or fewer at the end. Keys of different kinds share no round."""
    ordered = sorted(lengths, key=lambda key: (kind_of(key), -lengths[key]))
    for _, of_a_kind in itertools.groupby(ordered, kind_of):
        left = list(of_a_kind)
        while left:
            count = rows_that_fit(lengths[left[0]]) * ranks
            count = -(-len(left) // -(-len(left) // count))  # evenly, so that the last round is no handful
            taken, left = left[:count], left[count:]
            yield [taken[rank::ranks] for rank in range(min(ranks, len(taken)))]


def bands_of(lengths: dict[int, int], room_of: Callable[[int], int]) -> Iterator[list[int]]:
    """The keys that share a static cache, whose slots are as long as their longest needs. None needs under half."""
    start = min(lengths.values(), default=0)  # they may well share that much
    band: list[int] = []
    for key in sorted(lengths, key=lambda key: -lengths[key]):
        room, longest = room_of(key), band[0] if band else key
        is_short = 2 * (lengths[key] - start + room) + _SPARE_COLUMNS < lengths[longest] - start + room
        if is_short or room != room_of(longest) or len(band) == _MOST_IN_A_BAND:
            yield band
            band = []
        band.append(key)
    if band:
        yield band
