"""DPO's trainer. The forward pass is that of SFT, with no padding."""

from collections import Counter
from functools import partial
from typing import Any

import torch
from datasets import Dataset
from peft.tuners.lora import LoraLayer
from torch.nn.utils.rnn import pad_sequence
from trl import DPOTrainer
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling
from trl.trainer.utils import add_fused_lm_head

from finetune_api.base import Json
from finetune_trainer.data.micro_batches import FILLER
from finetune_trainer.data.tokens.encoding import IGNORED
from finetune_trainer.data.tokens.pairs import sides_of
from finetune_trainer.data.tokens.token_files import EVAL_FILE
from finetune_trainer.loop.batches import Rows
from finetune_trainer.loop.collators import with_row_lengths
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.losses import can_keep_logits, token_log_probs
from finetune_trainer.loop.trainer import ScheduledTrainer
from finetune_trainer.methods.dpo.losses import Pairs, pair_losses
from finetune_trainer.methods.dpo.reference import ReferenceScores, Table
from finetune_trainer.patches.trl import DpoHooks

_METRICS = ("reward", "rejectedReward", "margin", "accuracy")


class _PairRows(Rows):
    """The pairs of a token file, each with its place in the reference's table."""

    def __init__(self, dataset: Dataset, pad_id: int, first_place: int) -> None:
        super().__init__(dataset, pad_id)
        self._filler = {"input_ids": [pad_id] * 4, "labels": [IGNORED, pad_id] * 2, "chosen_length": 2}
        self._first_place = first_place

    def __getitem__(self, index: int) -> Any:
        return super().__getitem__(index) | {"place": FILLER if index == FILLER else self._first_place + index}


def _collate_pairs(collate: Any, rows: list[Any]) -> dict[str, Any]:
    chosen, rejected = zip(*map(sides_of, rows), strict=True)
    sequences = [*chosen, *rejected]
    return {
        "sequences": collate(sequences),
        "answer_lengths": [len(each["labels"]) - each["labels"].count(IGNORED) for each in sequences],
        "places": [row["place"] for row in rows],
    }


class DpoTrainer(ScheduledTrainer, DpoHooks, DPOTrainer):
    @staticmethod
    def planned_arguments(context: Context) -> Json:
        """TRL's trainer cannot join rows, so ours does that itself."""
        return {"padding_free": False}

    def __init__(self, context: Context, **arguments: Any) -> None:
        super().__init__(context, **arguments)
        self.loss_is_scaled_for_ga = True
        self._sums: Counter[str] = Counter()  # they stay on the device until the step ends
        self._outputs = ("log_probs", "log_sum_sq_probs") if self.use_weighting else ("log_probs",)
        is_plain = not (self.use_weighting or self.aux_loss_enabled)
        self._whole_logits = context.plan.whole_logits and can_keep_logits(self.bare_model) and is_plain
        add_fused_lm_head(self.bare_model, outputs=self._outputs)

        pad_id, free = self.processing_class.pad_token_id, context.plan.padding_free
        multiple = None if free else self.args.pad_to_multiple_of
        collate = self.with_images(
            DataCollatorForLanguageModeling(pad_id, padding_free=free, pad_to_multiple_of=multiple)
        )
        collate = partial(with_row_lengths, collate, self.bare_model) if free else collate
        self.data_collator = partial(_collate_pairs, collate)
        for module in self.model.modules():  # TRL has turned off all dropout, and this one was asked for
            if context.spec.lora and context.spec.lora.dropout and isinstance(module, LoraLayer):
                module.lora_dropout["default"].p = context.spec.lora.dropout

    def rows(self, dataset: Dataset) -> Rows:
        first_place = 0 if dataset is self.train_dataset else len(self.train_dataset)
        return _PairRows(dataset, self.processing_class.pad_token_id, first_place)

    def before_the_steps(self, steps_done: int) -> None:
        path, training = self._context.folder.prepared / EVAL_FILE, self.rows(self.train_dataset)
        evaluation = self.rows(Dataset.from_file(str(path))) if path.exists() else training

        def score(places: list[int]) -> Table:
            rows = [training[each] if each < len(training) else evaluation[each - len(training)] for each in places]
            with torch.no_grad(), self.accelerator.autocast():
                scores, _ = self._score_answers(self.model_to_evaluate(), self.to_device(self.data_collator(rows)))
            table: Table = self._summed_log_probs(scores).T.cpu().numpy()
            return table

        context = self._context
        reference = ReferenceScores(context.folder, context.record.facts, context.schedule, context.group)
        self._reference = reference.load_or_compute(steps_done, score, context.batcher, context.channel)

    def compute_loss(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        loss, sums = self._summed_loss(model, inputs)
        self._sums.update(sums)
        pairs = len(self._context.schedule.rows_of(self.state.global_step + 1))
        return loss * self.accelerator.num_processes / pairs  # the ranks' gradients are averaged

    def summed_eval_loss(self, rows: list[Any]) -> tuple[float, int]:
        inputs = self.to_device(self.data_collator(rows))
        with torch.no_grad(), self.accelerator.autocast():
            loss, sums = self._summed_loss(self.model_to_evaluate(), inputs)
        return loss.item(), int(sums["pairs"])

    def take_metrics(self) -> dict[str, float]:
        *totals, pairs = map(
            sum, self._context.group.gather_numbers(*(float(self._sums[key]) for key in (*_METRICS, "pairs")))
        )
        self._sums.clear()
        return {name: total / pairs for name, total in zip(_METRICS, totals, strict=True)}

    def _score_answers(self, model: Any, inputs: Any) -> tuple[dict[str, torch.Tensor], Any]:
        """The tokens' scores, in a padded row for each chosen and then each rejected answer, and the router loss."""
        routing = {"output_router_logits": True} if self.aux_loss_enabled else {}
        outputs = token_log_probs(model, inputs["sequences"], whole_logits=self._whole_logits, **routing)
        found = {name: getattr(outputs, name)[outputs.label_mask] for name in self._outputs}
        found["mask"] = torch.ones_like(found["log_probs"], dtype=torch.long)
        rows = {name: pad_sequence(each.split(inputs["answer_lengths"]), True) for name, each in found.items()}
        return rows, outputs.aux_loss if self.aux_loss_enabled else None

    def _summed_log_probs(self, rows: dict[str, torch.Tensor]) -> torch.Tensor:
        """Of each answer: a row for the chosen ones, and a row for the rejected."""
        log_probs = rows["log_probs"].float()
        if self.ld_alpha is not None:  # the tokens by which one answer is longer weigh less
            shared = torch.minimum(*rows["mask"].chunk(2)).repeat(2, 1)
            log_probs = torch.where(shared.bool(), log_probs, self.ld_alpha * log_probs)
        return log_probs.sum(dim=1).view(2, -1)

    def _summed_loss(self, model: Any, inputs: Any) -> tuple[torch.Tensor, Counter[str]]:
        (rows, aux_loss), places = self._score_answers(model, inputs), inputs["places"]
        if places == [FILLER]:  # it still takes part in the backward pass
            return rows["log_probs"].sum() * 0, Counter()
        lengths = rows["mask"].sum(dim=1).view(2, -1)

        def per_token(values: torch.Tensor) -> torch.Tensor:
            return values.float().sum(dim=1).view(2, -1) / lengths.clamp(min=1)

        reference = torch.from_numpy(self._reference[places]).to(lengths.device).T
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
