"""Loads a checkpoint that another layout saved.

Each of its shards is read by one rank, from files that are mapped and not loaded. The ranks put one tensor together at
a time, and each keeps its share of that. So none holds more than its own state and one tensor.
"""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerState
from transformers.trainer import SCHEDULER_NAME, TRAINER_STATE_NAME

from finetune_api.status.plan import Layout
from finetune_trainer.devices.group import Group
from finetune_trainer.engines import WEIGHT, Engine, SavedPieces, engine_of
from finetune_trainer.models.structure import size_of, trained_weights
from finetune_trainer.patches.torch import restore_scheduler
from finetune_trainer.run.records import CommitMarker

_Place = tuple[int, int]  # a piece's shard and size


class Resharding:
    """Loads the checkpoint in `folder` into `engine`. `device` is torch's name, and `beat` shows progress."""

    def __init__(
        self, marker: CommitMarker, folder: Path, engine: Engine, group: Group, device: str, beat: Callable[[], None]
    ) -> None:
        self._files, self._folder, self._group = sorted(marker.files), folder, group
        self._engine, self._device, self._beat = engine, device, beat
        self._saver = engine_of(Layout.of(marker.layout.stage, marker.layout.devices))

    def rank_that_reads(self, file: str) -> int | None:
        """The rank that reads a checkpoint's file, or None if every rank may."""
        shard = self._saver.shard_in(file)
        return None if shard is None else shard % self._group.size

    def load(self, trainer: Any, *, weights_only: bool = False) -> None:
        engine, ours = self._engine, self._read_our_pieces(trainer)
        places: dict[tuple[str, str], list[_Place]] = defaultdict(list)
        sizes, steps, scales = zip(
            *self._group.gather((ours.sizes, ours.optimizer_steps, ours.loss_scale)), strict=True
        )
        for (name, part, shard), size in sorted(each for of_a_rank in sizes for each in of_a_rank.items()):
            places[name, part].append((shard, size))
        parts = [] if weights_only else sorted({part for _, part in places} - {WEIGHT})

        engine.prepare_to_set(trainer)
        if not weights_only:
            most_steps = max((each for each in steps if each is not None), default=None)
            engine.create_optimizer_state(trainer, parts, most_steps)
            if scale := next(filter(None, scales), None):
                engine.set_loss_scale(trainer, scale)
            self._load_position(trainer)
        for name, weight in trained_weights(trainer.model).items():
            # A weight that never had a gradient has no state.
            for part in (WEIGHT, *(each for each in parts if (name, each) in places)):
                values = self._whole(name, part, size_of(weight), places[name, part], ours)
                engine.set_part(trainer, weight, part, values)
                self._beat()

    def _read_our_pieces(self, trainer: Any) -> SavedPieces:
        shards: dict[int, list[str]] = defaultdict(list)
        for file in self._files:
            if (shard := self._saver.shard_in(file)) is not None and self.rank_that_reads(file) == self._group.rank:
                shards[shard].append(file)
        return self._saver.read_pieces(trainer, self._folder, shards)

    def _whole(self, name: str, part: str, size: int, places: list[_Place], ours: SavedPieces) -> torch.Tensor:
        total = sum(length for _, length in places)
        if not size <= total < size + max(1, len(places)):  # each shard may have padded it by one
            raise RuntimeError(f"The checkpoint has {total} values for {part} of {name}, which takes {size}")
        whole, start = torch.zeros(total, device=self._device), 0
        for shard, length in places:
            if read := ours.pieces.get((name, part, shard)):
                whole[start : start + length] = read().flatten()
            start += length
        torch.distributed.all_reduce(whole)  # every value meets only zeros
        return whole[:size]

    def _load_position(self, trainer: Any) -> None:
        restore_scheduler(trainer.lr_scheduler, torch.load(self._folder / SCHEDULER_NAME, weights_only=True))
        state = TrainerState.load_from_json(str(self._folder / TRAINER_STATE_NAME))
        trainer.state.global_step, trainer.state.num_input_tokens_seen = state.global_step, state.num_input_tokens_seen
