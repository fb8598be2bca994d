"""Continuous batching: a shared start is read once, and a finished answer's slot goes to the next prompt.

transformers' own needs the flash-attn package to be fast. With any other attention, each of its queries meets the keys
of all rows, under a mask.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from finetune_api.reasons import gist
from finetune_trainer.data.shared_starts import LEAST_SHARED, Tokens, by_start, common_start, distinct_tokens, join
from finetune_trainer.generation.graphs import GraphedStep, Step
from finetune_trainer.generation.slots import FROM_SLOTS, SlotCache
from finetune_trainer.models.attention import IN_ONE_KERNEL, PADDING_FREE, attending_with, can_go_padding_free
from finetune_trainer.models.joined_rows import inputs_of, on_device
from finetune_trainer.models.probing.equivalence import agree
from finetune_trainer.models.structure import fused_experts_of, layers_of

logger = logging.getLogger(__name__)

_TOKENS_IN_A_PASS_ON_A_CPU, _TOKENS_IN_A_PASS = 1024, 8192  # of prompts
_FREE_SHARE = 4  # prompts are read once one slot in so many is free, since that takes a pass of its own
_PROBE = [[*range(10, 10 + LEAST_SHARED), *rest] for rest in ([40], [41, 42, 43], [50, 51])]

# From the rows' tokens so far, their logits and their prompts' numbers, to their next tokens.
Choose = Callable[[torch.Tensor, torch.Tensor, list[int]], torch.Tensor]


@dataclass
class Decoded:
    """An answer under way."""

    number: int
    prompt: Tokens
    ids: list[int] = field(default_factory=list)
    is_finished: bool = False

    @property
    def position(self) -> int:
        """That of its last token."""
        return len(self.prompt) + len(self.ids) - 1


class Decoder:
    """Answers prompts with a transformers model, of which `reads_prompts_with` is an attention for joined rows."""

    def __init__(
        self, model: Any, device: str, reads_prompts_with: str, prompts: list[list[int]], slots: int, new_tokens: int
    ) -> None:
        self._model, self._device, self._attention, self._new_tokens = model, device, reads_prompts_with, new_tokens
        rows = [np.array(each, dtype=np.int64) for each in prompts]
        self._waiting = deque(Decoded(number, rows[number]) for number in by_start(rows))
        self._active: list[Decoded] = []
        self._start = self._waiting[0].prompt[: start_of_all(prompts)]
        slots, longest = min(slots, len(rows)), max(map(len, rows)) + new_tokens
        self._cache = cache = SlotCache(len(layers_of(model)), slots, longest - len(self._start))
        self._history = torch.zeros(slots, longest, dtype=torch.long, device=device)
        self._inputs = torch.zeros(2, slots, dtype=torch.long, device=device)  # a step's tokens and their positions
        # Experts and bitsandbytes' kernels may wait for the device, which no graph can hold.
        is_plain = not (fused_experts_of(model) or getattr(model, "is_quantized", False))
        is_graphed = is_plain and _has_graphs(device)
        self._step: Step | None = GraphedStep(self._logits_of_step, slots, cache.columns) if is_graphed else None

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def run(self, choose: Choose, stop_ids: list[int]) -> Iterator[list[Decoded]]:
        """Yields the answers that have gained a token, after each pass."""
        waiting, active, slots = self._waiting, self._active, self._cache.slots
        if len(self._start):
            self._cache.expect_start(len(self._start))
            self._logits(self._attention, inputs_of(join([self._start])), logits_to_keep=1)
        try:
            while waiting or active:
                free = min(slots - len(active), len(waiting))
                if waiting and free >= min(len(waiting), -(-slots // _FREE_SHARE)):
                    first, logits = len(active), self._admit([waiting.popleft() for _ in range(free)])
                else:
                    first, logits = 0, self._advance()
                rows, history = active[first:], self._history[first : len(active)]
                tokens = choose(history, logits.float(), [each.number for each in rows])
                for row, token in zip(rows, tokens.tolist(), strict=True):
                    row.ids.append(token)
                    row.is_finished = token in stop_ids or len(row.ids) == self._new_tokens
                history.scatter_(1, self._tensor([[each.position] for each in rows]), tokens[:, None])
                self._close_gaps()
                yield rows
        finally:
            self._step = None  # it refers to this, which would keep the cache until a garbage collection

    def _admit(self, rows: list[Decoded]) -> torch.Tensor:
        most = _TOKENS_IN_A_PASS_ON_A_CPU if self._device == "cpu" else _TOKENS_IN_A_PASS
        passes, tokens, last = list[list[Decoded]](), most, self._start
        for row in rows:
            added = distinct_tokens([last, row.prompt]) - len(last)
            if not passes or tokens + added > most:
                passes.append([])
                tokens, added = 0, len(row.prompt) - len(self._start)
            passes[-1].append(row)
            tokens, last = tokens + added, row.prompt
        return torch.cat([self._read(each) for each in passes])

    def _read(self, rows: list[Decoded]) -> torch.Tensor:
        """Puts the prompts into the next slots, and returns the logits for their answers' first tokens."""
        start, first, width = len(self._start), len(self._active), self._history.shape[1]
        self._active += rows
        # A repetition penalty reads the history, so it is padded with a token that the row has anyway.
        padded = [np.pad(each.prompt, (0, width - len(each.prompt)), mode="edge") for each in rows]
        self._history[first : first + len(rows)] = self._tensor(np.stack(padded))
        joined = join([each.prompt[start:] for each in rows])
        slots = np.repeat(np.arange(first, first + len(rows)), list(map(len, joined.places)))
        columns = np.concatenate([np.arange(len(each)) for each in joined.places])
        self._cache.expect_prompts(*map(self._tensor, (np.concatenate(joined.places), slots, columns)))
        seen = [np.concatenate([np.arange(start), each + start]) for each in joined.places]
        inputs = inputs_of(replace(joined, positions=joined.positions + start, places=seen))
        return self._logits(self._attention, inputs, logits_to_keep=self._tensor([each[-1] for each in joined.places]))

    def _advance(self) -> torch.Tensor:
        start, active = len(self._start), self._active
        idle = [(0, start)] * (self._cache.slots - len(active))  # a graph may compute some of them too
        self._inputs.copy_(torch.tensor([(each.ids[-1], each.position) for each in active] + idle).T)
        return (self._step or self._logits_of_step)(len(active), self._columns_in_use())

    def _logits_of_step(self, slots: int, columns: int) -> torch.Tensor:
        tokens, positions = self._inputs[:, None, :slots]
        self._cache.expect_step(positions[0], columns)
        return self._logits(FROM_SLOTS, {}, input_ids=tokens, position_ids=positions, slots=self._cache)

    def _logits(self, attention: str, on_the_host: dict[str, Any], **inputs: Any) -> torch.Tensor:
        with attending_with(self._model, attention):
            output = self._model(**on_device(on_the_host, self._device), **inputs, cache=self._cache, use_cache=True)
        logits: torch.Tensor = output.logits[0]
        return logits

    def _close_gaps(self) -> None:
        """Moves the last answers into the finished ones' slots, so that a step computes only the first so many."""
        active = self._active
        count = sum(not each.is_finished for each in active)
        gaps = [slot for slot in range(count) if active[slot].is_finished]
        last = [slot for slot in range(count, len(active)) if not active[slot].is_finished]
        for gap, slot in zip(gaps, last, strict=True):
            active[gap] = active[slot]
        del active[count:]
        if gaps:
            sources, targets = self._tensor(last), self._tensor(gaps)
            self._history[targets] = self._history[sources]
            self._cache.move(sources, targets, self._columns_in_use())

    def _columns_in_use(self) -> int:
        return max(each.position for each in self._active) + 1 - len(self._start)

    def _tensor(self, numbers: Any) -> torch.Tensor:
        return torch.as_tensor(numbers, dtype=torch.long).to(self._device)


def _has_graphs(device: str) -> bool:
    return bool(torch.device(device).type == "cuda")


def start_of_all(prompts: list[list[int]]) -> int:
    """How many tokens are read once for all. Each prompt keeps its last, which gives its answer's first."""
    length = min(common_start(np.array(min(prompts)), np.array(max(prompts))), min(map(len, prompts)) - 1)
    return length if length >= LEAST_SHARED and len(prompts) > 1 else 0


def proved_attention(model: Any, device: str) -> str | None:
    """The attention with which a Decoder gives this model's own logits on this device, or None if there is none."""
    if not hasattr(model, "proved_attention"):
        modes = {module: module.training for module in model.modules()}
        # DeepSeek's layers cache what their keys and values are computed from.
        suits = can_go_padding_free(model.eval()) and not getattr(model.config, "kv_lora_rank", None)
        model.proved_attention = _first_without_fault(model, device) if suits else None
        for module, mode in modes.items():
            module.training = mode
    found: str | None = model.proved_attention
    return found


def _first_without_fault(model: Any, device: str) -> str | None:
    for attention in [IN_ONE_KERNEL] * (torch.device(device).type == "cuda") + [PADDING_FREE]:
        if not (fault := _fault_of(model, device, attention)):
            return attention
    logger.warning(f"continuousBatching is left out, so answers take longer. Dropped: {fault}")
    return None


@torch.no_grad()  # type: ignore[untyped-decorator]
def _fault_of(model: Any, device: str, attention: str) -> str | None:
    """Compares a Decoder with the stock model, on three prompts that share their start and take turns in two slots."""
    found: dict[int, list[torch.Tensor]] = {number: [] for number in range(len(_PROBE))}

    def choose(_: torch.Tensor, logits: torch.Tensor, numbers: list[int]) -> torch.Tensor:
        for number, each in zip(numbers, logits, strict=True):
            found[number].append(each)
        return torch.full((len(numbers),), _PROBE[0][0], device=logits.device)

    try:
        deque(Decoder(model, device, attention, _PROBE, slots=2, new_tokens=2).run(choose, []), maxlen=0)
    except Exception as error:  # a kernel that meets an unknown card may raise anything
        return f"{type(error).__name__}: {gist(error, 180)}"
    # What follows a token does not change its logits, so rows that are padded on the right need no mask.
    rows = torch.tensor([(each + _PROBE[0][:1] * 4)[: LEAST_SHARED + 4] for each in _PROBE], device=device)
    logits = model(input_ids=rows, use_cache=False, logits_to_keep=4).logits
    wanted = torch.cat([logits[number, len(each) - 1 - LEAST_SHARED :][:2] for number, each in enumerate(_PROBE)])
    ours = torch.stack([each for of_a_row in found.values() for each in of_a_row])
    return None if agree(wanted, ours) else "its logits differ from the stock model's"
