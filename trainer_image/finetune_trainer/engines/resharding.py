"""Loads a checkpoint that another layout saved.

Each of its shards is read by one rank, from files that are mapped and not loaded. The ranks put one tensor together at
a time, and each keeps its share of that. So none holds more than its own state and one tensor.
"""

from collections import defaultdict
from pathlib import Path

import torch
from transformers import TrainerState
from transformers.trainer import SCHEDULER_NAME, TRAINER_STATE_NAME

from finetune_api.status.plan import Layout
from finetune_trainer.engines import WEIGHT, SavedPieces, engine_of
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.trainer import ScheduledTrainer
from finetune_trainer.models.structure import size_of, trained_weights
from finetune_trainer.run.records import CommitMarker

_Place = tuple[int, int]  # a piece's shard and size


class Resharding:
    def __init__(self, context: Context, marker: CommitMarker, folder: Path) -> None:
        self._context, self._files, self._folder = context, sorted(marker.files), folder
        self._saver = engine_of(Layout.of(marker.layout.stage, marker.layout.devices))

    def rank_that_reads(self, file: str) -> int | None:
        """None if every rank may."""
        shard = self._saver.shard_in(file)
        return None if shard is None else shard % self._context.group.size

    def load(self, trainer: ScheduledTrainer, *, weights_only: bool = False) -> None:
        context, engine = self._context, self._context.engine
        ours = self._read_our_pieces(trainer)
        places: dict[tuple[str, str], list[_Place]] = defaultdict(list)
        sizes, steps, scales = zip(
            *context.group.gather((ours.sizes, ours.optimizer_steps, ours.loss_scale)), strict=True
        )
        for (name, part, shard), size in sorted(each for of_a_rank in sizes for each in of_a_rank.items()):
            places[name, part].append((shard, size))
        parts = [] if weights_only else sorted({part for _, part in places} - {WEIGHT})

        engine.prepare_to_set(trainer)
        if not weights_only:
            engine.create_optimizer_state(
                trainer, parts, max((each for each in steps if each is not None), default=None)
            )
            if scale := next(filter(None, scales), None):
                engine.set_loss_scale(trainer, scale)
            self._load_position(trainer)
        for name, weight in trained_weights(trainer.model).items():
            # A weight that never had a gradient has no state.
            for part in (WEIGHT, *(each for each in parts if (name, each) in places)):
                engine.set_part(
                    trainer, weight, part, self._whole(name, part, size_of(weight), places[name, part], ours)
                )
                context.channel.beat()

    def _read_our_pieces(self, trainer: ScheduledTrainer) -> SavedPieces:
        shards: dict[int, list[str]] = defaultdict(list)
        for file in self._files:
            if (shard := self._saver.shard_in(file)) is not None and self.rank_that_reads(
                file
            ) == self._context.group.rank:
                shards[shard].append(file)
        return self._saver.read_pieces(trainer, self._folder, shards)

    def _whole(self, name: str, part: str, size: int, places: list[_Place], ours: SavedPieces) -> torch.Tensor:
        total = sum(length for _, length in places)
        if not size <= total < size + max(1, len(places)):  # each shard may have padded it by one
            raise RuntimeError(f"The checkpoint has {total} values for {part} of {name}, which takes {size}")
        whole, start = torch.zeros(total, device=self._context.device.name), 0
        for shard, length in places:
            if read := ours.pieces.get((name, part, shard)):
                whole[start : start + length] = read().flatten()
            start += length
        torch.distributed.all_reduce(whole)  # every value meets only zeros
        return whole[:size]

    def _load_position(self, trainer: ScheduledTrainer) -> None:
        """The engines' optimizers differ in their number of groups, whose learning rates keep their proportions."""
        saved, scheduler = torch.load(self._folder / SCHEDULER_NAME, weights_only=True), trainer.lr_scheduler
        rate, groups = saved["_last_lr"][0], scheduler.optimizer.param_groups
        rates = [rate * (each / scheduler.base_lrs[0]) for each in scheduler.base_lrs]
        position = {name: saved[name] for name in ("last_epoch", "_step_count")} | {"_last_lr": rates}
        scheduler.load_state_dict(scheduler.state_dict() | position)
        for group, its_rate in zip(groups, rates, strict=True):
            group["lr"] = its_rate
        state = TrainerState.load_from_json(str(self._folder / TRAINER_STATE_NAME))
        trainer.state.global_step, trainer.state.num_input_tokens_seen = state.global_step, state.num_input_tokens_seen
