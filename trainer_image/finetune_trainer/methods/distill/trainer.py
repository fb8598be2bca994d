"""Distillation's trainer. Each step samples its own completions, so a checkpoint is all that it needs."""

from collections import deque
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from trl import DistillationTrainer
from trl.models import prepare_deepspeed
from trl.trainer.utils import add_fused_lm_head, pad

from finetune_api.base import Json
from finetune_trainer.data.micro_batches import FILLER
from finetune_trainer.generation.generator import Generator
from finetune_trainer.inputs.teacher_model import fetch_teacher
from finetune_trainer.loop.batches import PlacedRows
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.sampling_trainer import SamplingTrainer
from finetune_trainer.loop.trainer import seed_torch
from finetune_trainer.methods.distill.divergence import logits_at, summed_divergence
from finetune_trainer.models.joined_rows import shares_starts, taking_joined_rows, without_padding
from finetune_trainer.models.loading.teacher import load_teacher, teachers_record
from finetune_trainer.patches.trl import DistillationHooks


@dataclass(frozen=True)
class _Sample:
    prompt: list[int]
    completion: list[int]


class DistillTrainer(SamplingTrainer, DistillationHooks, DistillationTrainer):
    def __init__(self, context: Context, **arguments: Any) -> None:
        super().__init__(context, **arguments)
        add_fused_lm_head(self.bare_model)  # which the check of the transform tritonHead calls
        self.data_collator = _placeholder
        self._micro_batches: deque[list[_Sample]] = deque()  # what is left of the step
        self._counts: dict[str, float] = {}  # of the step's samples, on all ranks

    def before_the_steps(self, steps_done: int) -> None:
        """Under ZeRO-3 the teacher's weights are split like the student's. Otherwise each device holds them all."""
        context, is_split = self._context, self._context.plan.layout.shards_weights
        device, gathered, folder = context.device, context.engine.gathered, fetch_teacher(context.job, context.record)
        assert folder
        record = teachers_record(context.job, context.record, folder)
        teacher = load_teacher(
            context.job, record, folder, split=is_split, dtype=device.dtype, device=device.name, gathered=gathered
        )
        context.channel.beat()
        self.kernels.check_unasked(teacher, context.plan, device, gathered)
        self._bare_teacher = teacher
        self._teacher = prepare_deepspeed(teacher, self.accelerator) if is_split else teacher
        self._teachers_attention = Generator(
            teacher, self.args.device, context.channel.beat, is_sharded=is_split
        ).joins_rows_with

    def rows(self, dataset: Dataset) -> PlacedRows:
        return PlacedRows(dataset, {}, 0)

    def micro_batches_of(self, step: int) -> list[list[int]]:
        """Trainer reads its batches ahead, and these are sampled only as their step begins."""
        return [[FILLER]] * self._context.plan.gradient_accumulation

    def begin_step(self, step: int) -> None:
        context, group = self._context, self._context.group
        seed_torch(self.args.seed, step - 1, group.rank)
        rows = context.schedule.rows_of(step)[group.rank :: group.size]
        samples = self._sample([self.train_dataset[row] for row in rows])
        self._micro_batches = deque(self._in_micro_batches(samples))
        ours = {
            "samples": len(samples),
            "prompts": sum(len(each.prompt) for each in samples),
            "completions": sum(len(each.completion) for each in samples),
            "cut": sum(each.completion[-1] not in self.eos_token_ids for each in samples),
        }
        self._counts = dict(zip(ours, map(sum, group.gather_numbers(*ours.values())), strict=True))

    def compute_loss(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        """The ranks' gradients are averaged."""
        loss = self._summed_loss(model, self._micro_batches.popleft())
        return loss * self._context.group.size / self._counts["completions"]

    def summed_eval_loss(self, rows: list[Any]) -> tuple[float, int]:
        samples = self._sample([row for row in rows if row["place"] != FILLER])
        with torch.no_grad(), self.accelerator.autocast():
            losses = [self._summed_loss(self.model_to_evaluate(), each) for each in self._in_micro_batches(samples)]
        return torch.stack(losses).sum().item(), sum(len(each.completion) for each in samples)

    def tokens_of(self, step: int) -> int:
        return int(self._counts["prompts"] + self._counts["completions"])

    def take_metrics(self) -> dict[str, float]:
        counts = self._counts
        return {
            "completionLength": counts["completions"] / counts["samples"],
            "cutCompletions": counts["cut"] / counts["samples"],
        }

    def _sample(self, rows: list[Json]) -> list[_Sample]:
        prompts = [row["input_ids"] for row in rows]
        self.model.eval()
        with self.sampling() as sample:
            return list(map(_Sample, prompts, sample(prompts, self.generation_config.max_new_tokens)))

    def _in_micro_batches(self, samples: list[_Sample]) -> list[list[_Sample]]:
        """As many on every rank, so some may be empty."""
        parts = np.array_split(np.arange(len(samples)), self._context.plan.gradient_accumulation)
        return [[samples[number] for number in part] for part in parts]

    def _summed_loss(self, model: Any, samples: list[_Sample]) -> torch.Tensor:
        """A rank with no sample still passes through both models, since ranks may share their weights."""
        pad_id, device = self.processing_class.pad_token_id, self.args.device
        padded, places = _batch_of(samples or [_Sample([pad_id], [pad_id])], pad_id)
        padded, places = self.to_device(padded), places.to(device)
        teacher, attention = self._bare_teacher, self._teachers_attention
        # The student may sample one of the ids that only pad its vocabulary.
        known = padded | {"input_ids": padded["input_ids"].clamp(max=teacher.config.get_text_config().vocab_size - 1)}
        with torch.no_grad(), taking_joined_rows(teacher, attention) if attention else nullcontext():
            inputs = without_padding(known, share=True) if attention else known
            wanted = logits_at(self._teacher, teacher, inputs, places)
        if self._context.plan.padding_free:
            padded = without_padding(padded, share=shares_starts(self.bare_model))
        found = logits_at(model, self.bare_model, padded, places)
        return summed_divergence(found, wanted, self.beta, self.temperature) * bool(samples)


def _placeholder(_: list[Any]) -> Json:
    return {"is_sampled_later": True}


def _batch_of(samples: list[_Sample], pad_id: int) -> tuple[Json, torch.Tensor]:
    """The rows, padded on the right, and the flat places of the tokens that predict a completion's."""
    rows = [torch.tensor(each.prompt + each.completion[:-1]) for each in samples]
    ids, mask = pad(rows, pad_id), pad(list(map(torch.ones_like, rows)))
    places = [
        number * ids.shape[1] + torch.arange(len(each.prompt) - 1, len(row))
        for number, (each, row) in enumerate(zip(samples, rows, strict=True))
    ]
    return {"input_ids": ids, "attention_mask": mask}, torch.cat(places)


TRAINER = DistillTrainer
