"""DPO's trainer. The reference scores each pair's chosen and rejected answer."""

from collections import Counter
from typing import Any

import torch
from trl import DPOTrainer

from finetune_api.base import Json
from finetune_trainer.data.micro_batches import FILLER
from finetune_trainer.data.tokens.encoding import IGNORED
from finetune_trainer.data.tokens.pairs import sides_of
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.reference_trainer import ReferenceTrainer
from finetune_trainer.methods.dpo.losses import Pairs, pair_losses
from finetune_trainer.patches.trl import PreparedRowsHooks

_METRICS = ("reward", "rejectedReward", "margin", "accuracy")


def _chosen_then_rejected(rows: list[Json]) -> list[Json]:
    chosen, rejected = zip(*map(sides_of, rows), strict=True)
    return [*chosen, *rejected]


class DpoTrainer(ReferenceTrainer, PreparedRowsHooks, DPOTrainer):
    @staticmethod
    def planned_arguments(context: Context) -> Json:
        """TRL's trainer cannot join rows, so ours does that itself."""
        return {"padding_free": False}

    def __init__(self, context: Context, **arguments: Any) -> None:
        if arguments["args"].use_weighting:
            self.outputs = ("log_probs", "log_sum_sq_probs")
        super().__init__(context, **arguments)
        self.data_collator = self.collator(_chosen_then_rejected)

    def filler(self) -> Json:
        pad_id = self.processing_class.pad_token_id
        return {"input_ids": [pad_id] * 4, "labels": [IGNORED, pad_id] * 2, "chosen_length": 2}

    def reference_scores(self, rows: list[Json]) -> torch.Tensor:
        scores, _ = self.score_answers(self.model_to_evaluate(), self.to_device(self.data_collator(rows)))
        return self._summed_log_probs(scores)

    def take_metrics(self) -> dict[str, float]:
        *totals, pairs = map(
            sum, self._context.group.gather_numbers(*(float(self._sums[key]) for key in (*_METRICS, "pairs")))
        )
        self._sums.clear()
        return {name: total / pairs for name, total in zip(_METRICS, totals, strict=True)}

    def _summed_log_probs(self, rows: dict[str, torch.Tensor]) -> torch.Tensor:
        """Of each answer: a row for the chosen ones, and a row for the rejected."""
        log_probs = rows["log_probs"].float()
        if self.ld_alpha is not None:  # the tokens by which one answer is longer weigh less
            shared = torch.minimum(*rows["mask"].chunk(2)).repeat(2, 1)
            log_probs = torch.where(shared.bool(), log_probs, self.ld_alpha * log_probs)
        return log_probs.sum(dim=1).view(2, -1)

    def _summed_loss(self, model: Any, inputs: Any) -> tuple[torch.Tensor, Counter[str]]:
        (rows, aux_loss), places = self.score_answers(model, inputs), inputs["places"]
        if places == [FILLER]:  # it still takes part in the backward pass
            return rows["log_probs"].sum() * 0, Counter()
        lengths = rows["mask"].sum(dim=1).view(2, -1)

        def per_token(values: torch.Tensor) -> torch.Tensor:
            return values.float().sum(dim=1).view(2, -1) / lengths.clamp(min=1)

        reference = torch.from_numpy(self.reference[places]).to(lengths.device).T
        pairs = Pairs(self._summed_log_probs(rows) - reference, per_token(rows["log_probs"]), lengths, self.args)
        losses = pair_losses(pairs, self.loss_types, self.loss_weights)
        if self.use_weighting:  # by how likely the model is to give both answers itself
            losses = losses * per_token(rows["log_probs"] - rows["log_sum_sq_probs"]).sum(dim=0).exp().detach()
        if self.aux_loss_enabled:
            losses = losses + self.router_aux_loss_coef * aux_loss
        chosen, rejected = pairs.rewards.detach()
        totals = torch.stack([chosen, rejected, chosen - rejected, (chosen > rejected).float()]).sum(dim=1)
        return losses.sum(), Counter(dict(zip((*_METRICS, "pairs"), (*totals, len(places)), strict=True)))


TRAINER = DpoTrainer
