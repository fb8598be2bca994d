"""A static cache with a slot for each answer under way, and the attention that reads it.

The start that all prompts share is held once, beside the slots. A decoding step multiplies all queries with it at once.
"""

from functools import cache
from typing import Any

import torch
from transformers import AttentionInterface, Cache, StaticLayer

from finetune_trainer.models.attention import OUR_PREFIX, autocast

FROM_SLOTS = f"{OUR_PREFIX}slots"


class _Layer(StaticLayer):
    """Its keys and values are (slots, heads, columns, size). Those of the start are (1, heads, tokens, size)."""

    start: tuple[torch.Tensor, torch.Tensor] | None = None

    def get_seq_length(self) -> int:
        """The slots differ, so every pass is given its positions."""
        return 0


class SlotCache(Cache):
    """Before each pass of the model, one of the `expect` methods says where its keys and values go."""

    layers: Any

    def __init__(self, layers: int, slots: int, columns: int) -> None:
        super().__init__(layers=[_Layer(columns) for _ in range(layers)])
        self.slots, self.columns, self.start_length = slots, columns, 0

    def expect_start(self, length: int) -> None:
        self.start_length, self._update = length, self._keep_start

    def expect_prompts(self, places: torch.Tensor, slots: torch.Tensor, columns: torch.Tensor) -> None:
        """The pass's tokens at those places go to those slots and columns. It then attends to the start and to them."""
        self._places, self._targets, self._update = places, (slots, columns), self._keep_prompts

    def expect_step(self, positions: torch.Tensor, columns: int) -> None:
        """A token for each of the first slots, of which so many columns are read. Nothing waits for the device."""
        self._targets = torch.arange(len(positions), device=positions.device), positions - self.start_length
        self._read, self._update = (slice(len(positions)), slice(None), slice(columns)), self._keep_step
        behind = positions[:, None] - torch.arange(self.start_length + columns, device=positions.device)
        self.unseen = cache(lambda window: ((behind < 0) | (behind >= (window or 2**31)))[:, None, None])

    def move(self, sources: torch.Tensor, targets: torch.Tensor, columns: int) -> None:
        for held in (each for layer in self.layers for each in (layer.keys, layer.values)):
            held[targets, :, :columns] = held[sources, :, :columns]

    def update(self, key_states: Any, value_states: Any, layer_idx: int, *_: Any, **__: Any) -> Any:
        layer, states = self.layers[layer_idx], autocast(key_states, value_states)
        if not layer.is_initialized:
            layer.lazy_initialization(*(each.expand(self.slots, -1, -1, -1) for each in states))
        return self._update(layer, states)

    def _keep_start(self, layer: Any, states: list[torch.Tensor]) -> Any:
        layer.start = tuple(each.contiguous() for each in states)
        return states

    def _keep_prompts(self, layer: Any, states: list[torch.Tensor]) -> Any:
        self._write(layer, [each.index_select(2, self._places) for each in states])
        return [torch.cat(each, dim=2) for each in zip(layer.start, states, strict=True)] if layer.start else states

    def _keep_step(self, layer: Any, states: list[torch.Tensor]) -> Any:
        self._write(layer, states)
        return layer.keys[self._read], layer.values[self._read]

    def _write(self, layer: Any, states: list[torch.Tensor]) -> None:
        slots, columns = self._targets
        for held, new in zip((layer.keys, layer.values), states, strict=True):
            held[slots, :, columns] = new[0].transpose(0, 1)


def _attend(
    module: Any, query: Any, key: Any, value: Any, attention_mask: None, *, slots: SlotCache, **options: Any
) -> tuple[torch.Tensor, None]:
    """Takes one query for each slot, as (1, heads, slots, size), and returns (1, slots, heads, size)."""
    (count, heads, _, size), start = key.shape, slots.layers[module.layer_idx].start
    scale = options.get("scaling") or size**-0.5
    with torch.autocast(query.device.type, enabled=False):
        # Each head of keys has a group of queries: (slots, heads, group, size).
        query = query[0].to(key.dtype).transpose(0, 1).unflatten(1, (heads, -1))
        scores = _scores(query.flatten(0, 1), key.flatten(0, 1)).unflatten(0, (count, heads))
        if start:
            scores = torch.cat([_by_slot(_scores(_by_head(query), start[0][0]), count), scores], dim=-1)
        scores.mul_(scale).masked_fill_(slots.unseen(options.get("sliding_window")), -torch.inf)
        weights = scores.softmax(dim=-1).to(value.dtype)
        output = weights[..., slots.start_length :] @ value
        if start:
            output += _by_slot(_by_head(weights[..., : slots.start_length]) @ start[1][0], count)
    return output.flatten(1, 2)[None], None


def _scores(queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    """In fp32, as the fused kernels have them: some models' scores are too large to be rounded to 16 bits."""
    if queries.is_cuda and queries.dtype != torch.float32:
        return torch.bmm(queries, keys.mT, out_dtype=torch.float32)
    return torch.bmm(queries.float(), keys.mT.float())


def _by_head(by_slot: torch.Tensor) -> torch.Tensor:
    return by_slot.transpose(0, 1).flatten(1, 2)


def _by_slot(by_head: torch.Tensor, slots: int) -> torch.Tensor:
    return by_head.unflatten(1, (slots, -1)).transpose(0, 1)


AttentionInterface.register(FROM_SLOTS, _attend)
