"""KTO's trainer. TRL estimates the KL term for each micro batch; here it is the whole step's, on any layout."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from trl import KTOTrainer

from finetune_api.base import Json
from finetune_trainer.data.micro_batches import FILLER, MicroBatcher
from finetune_trainer.data.tokens.encoding import IGNORED
from finetune_trainer.data.tokens.ratings import GOOD_COLUMN, count_good_and_bad, with_answer_of
from finetune_trainer.data.tokens.token_files import EVAL_FILE, TRAIN_FILE, row_lengths
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.reference_trainer import ReferenceTrainer
from finetune_trainer.patches.trl import KtoHooks

_WEIGHTS = {"desirable_weight", "undesirable_weight"}


class KtoTrainer(ReferenceTrainer, KtoHooks, KTOTrainer):
    """The reference scores each row's own answer, and its prompt with another row's answer, for the KL term."""

    def __init__(self, context: Context, **arguments: Any) -> None:
        super().__init__(context, **arguments)
        self.data_collator = self.collator(list)
        self._kl = self._kl_of_the_step = 0.0
        if not _WEIGHTS & context.spec.extra_args.keys():  # so that both kinds weigh the same in all
            good, bad = count_good_and_bad(context.folder.prepared / TRAIN_FILE, context.record.parts)
            self.desirable_weight, self.undesirable_weight = (good + bad) / (2 * good), (good + bad) / (2 * bad)

    def filler(self) -> Json:
        pad_id = self.processing_class.pad_token_id
        return {"input_ids": [pad_id] * 2, "labels": [IGNORED, pad_id], GOOD_COLUMN: True}

    def reference_scores(self, rows: list[Json]) -> torch.Tensor:
        return self._log_probs([*rows, *map(self._mismatched, rows)]).view(2, -1)

    def begin_step(self, step: int) -> None:
        self._kl = self._kl_of_the_step = self._estimate_kl(self._context.schedule.rows_of(step))

    def begin_evaluation(self) -> MicroBatcher:
        first = len(self.train_dataset)
        self._kl = self._estimate_kl(list(range(first, len(self.reference))))
        return super().begin_evaluation()

    def take_metrics(self) -> dict[str, float]:
        """A step with rows of one kind alone has no reward for the other."""
        ours = (float(self._sums[key]) for key in ("reward", "rejectedReward", "good", "bad"))
        of_good, of_bad, good, bad = map(sum, self._context.group.gather_numbers(*ours))
        self._sums.clear()
        metrics = {"reward": of_good / good} if good else {}
        metrics |= {"rejectedReward": of_bad / bad} if bad else {}
        metrics |= {"margin": of_good / good - of_bad / bad} if good and bad else {}
        return metrics | {"kl": self._kl_of_the_step}

    def _summed_loss(self, model: Any, inputs: Any) -> tuple[torch.Tensor, Counter[str]]:
        (scores, aux_loss), places = self.score_answers(model, inputs), inputs["places"]
        log_probs = scores["log_probs"].float().sum(dim=1)
        if places == [FILLER]:  # it still takes part in the backward pass
            return log_probs.sum() * 0, Counter()
        are_good = [self.row_at(each)[GOOD_COLUMN] for each in places]
        reference, good = log_probs.new_tensor(self.reference[places, 0]), log_probs.new_tensor(are_good).bool()
        rewards = self.beta * (log_probs - reference)
        gains = rewards - self.beta * self._kl
        losses = torch.where(
            good, self.desirable_weight * (-gains).sigmoid(), self.undesirable_weight * gains.sigmoid()
        )
        if self.aux_loss_enabled:
            losses = losses + self.router_aux_loss_coef * aux_loss
        sums = {"reward": (rewards.detach() * good).sum(), "rejectedReward": (rewards.detach() * ~good).sum()}
        return losses.sum(), Counter(sums | {"good": sum(are_good), "bad": len(places) - sum(are_good)})

    def _estimate_kl(self, places: list[int]) -> float:
        """How much likelier the model has made answers to other prompts. Every rank calls it, and gets the same."""
        if self.loss_type != "kto":
            return 0
        context, total = self._context, 0.0
        for batch in context.batcher.micro_batches(places, self._all_lengths):
            with torch.no_grad(), self.accelerator.autocast():
                log_probs = self._log_probs([self._mismatched(self.row_at(each)) for each in batch])
            if batch != [FILLER]:
                total += (log_probs - log_probs.new_tensor(self.reference[batch, 1])).sum()
            context.channel.beat()
        (totals,) = context.group.gather_numbers(float(total))
        return max(0.0, sum(totals) / len(places))

    def _log_probs(self, rows: list[Json]) -> torch.Tensor:
        scores, _ = self.score_answers(self.model_to_evaluate(), self.to_device(self.data_collator(rows)))
        return scores["log_probs"].float().sum(dim=1)

    def _mismatched(self, row: Json) -> Json:
        if row["place"] == FILLER:
            return row
        most_tokens = self._context.record.resolved["dataset"].get("maxLength")
        return row | with_answer_of(row, self.row_at(int(self._partners[row["place"]])), most_tokens)

    @cached_property
    def _partners(self) -> NDArray[np.int64]:
        """For each row, the one whose answer it is given: as in TRL, the one before it in its step of the first epoch.

        So the reference scores each such pair once. Any other row takes the one before it in its file.
        """
        schedule, training = self._context.schedule, len(self.train_dataset)
        sides = np.split(np.arange(len(self._all_lengths)), [training])
        partners = np.concatenate([np.roll(each, 1) for each in sides])
        for step in range(1, schedule.steps_per_epoch + 1):
            if len(rows := schedule.rows_of(step)) > 1:
                partners[rows] = np.roll(rows, 1)
        return partners

    @cached_property
    def _all_lengths(self) -> NDArray[np.int32]:
        paths = (self._context.folder.prepared / name for name in (TRAIN_FILE, EVAL_FILE))
        return np.concatenate([row_lengths(path) for path in paths if path.exists()])


TRAINER = KtoTrainer
