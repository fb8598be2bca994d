"""SFT's trainer: the loss is the mean over all the learned tokens of a step."""

import logging
from functools import partial
from typing import Any

import torch
from trl import SFTTrainer
from trl.trainer.utils import add_fused_lm_head

from finetune_api.base import Json
from finetune_trainer.loop.collators import SplitRows, with_row_lengths
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.errors import unsupported_logits
from finetune_trainer.loop.losses import can_keep_logits, summed_loss, with_learned_tokens
from finetune_trainer.loop.trainer import ScheduledTrainer

# TRL advises a larger micro batch than 1, where the plan has chosen that for memory or speed.
logging.getLogger(SFTTrainer.__module__).addFilter(lambda record: "annihilate" not in record.getMessage())


class SftTrainer(ScheduledTrainer, SFTTrainer):
    @staticmethod
    def planned_arguments(context: Context) -> Json:
        return {"padding_free": True, "pad_to_multiple_of": None} if context.plan.padding_free else {}

    def __init__(self, context: Context, **arguments: Any) -> None:
        super().__init__(context, **arguments)
        # TRL's loss always divides by the whole step's tokens, if Trainer counts them.
        self.model_accepts_loss_kwargs = True
        smooths = self.label_smoother is not None
        self._has_plain_loss = self.args.loss_type == "nll" and not smooths and not self.aux_loss_enabled
        needs_own_logits = context.record.needs_own_logits
        if needs_own_logits and not self._has_plain_loss:
            raise unsupported_logits(context.spec)
        self._whole_logits = (context.plan.whole_logits or needs_own_logits) and can_keep_logits(self.bare_model)
        if self._has_plain_loss:  # in place of TRL's, which also asks for the entropy
            add_fused_lm_head(self.bare_model)
        self.data_collator = self.with_images(self.data_collator)
        if context.plan.padding_free:
            self.data_collator = partial(with_row_lengths, self.data_collator, self.bare_model)
        if (parts := context.plan.layout.sequence_parallel) > 1:
            pad_id = self.processing_class.pad_token_id
            self.data_collator = SplitRows(self.data_collator, pad_id, context.group.rank % parts, parts)
        if context.plan.logits_once and self._has_plain_loss and not needs_own_logits:
            self.data_collator = partial(with_learned_tokens, self.data_collator, self.bare_model)

    def compute_loss(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        if not self._has_plain_loss:
            return super().compute_loss(model, inputs, num_items_in_batch=num_items_in_batch)
        loss, _ = summed_loss(model, inputs, whole_logits=self._whole_logits)
        # The ranks' gradients are averaged, and the count is of all their tokens.
        return loss * self.accelerator.num_processes / num_items_in_batch.clamp(min=1)

    def summed_eval_loss(self, rows: list[Any]) -> tuple[float, int]:
        inputs = self.to_device(self.data_collator(rows))
        with torch.no_grad(), self.accelerator.autocast():
            loss, tokens = summed_loss(self.model_to_evaluate(), inputs, whole_logits=self._whole_logits)
        return loss.item(), int(tokens)


TRAINER = SftTrainer
