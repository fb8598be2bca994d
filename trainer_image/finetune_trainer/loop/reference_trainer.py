"""What DPO and KTO share: they score whole answers, beside a reference. The forward pass is that of SFT."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from datasets import Dataset
from peft.tuners.lora import LoraLayer
from torch.nn.utils.rnn import pad_sequence
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling
from trl.trainer.utils import add_fused_lm_head

from finetune_api.base import Json
from finetune_trainer.data.micro_batches import FILLER
from finetune_trainer.data.tokens.encoding import IGNORED
from finetune_trainer.data.tokens.token_files import EVAL_FILE
from finetune_trainer.loop.batches import PlacedRows
from finetune_trainer.loop.collators import with_row_lengths
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.losses import can_keep_logits, token_log_probs
from finetune_trainer.loop.reference import ReferenceScores, Table
from finetune_trainer.loop.trainer import ScheduledTrainer


def _collate_rows(collate: Any, sequences_of: Callable[[list[Json]], list[Json]], rows: list[Json]) -> Json:
    sequences = sequences_of(rows)
    return {
        "sequences": collate(sequences),
        "answer_lengths": [len(each["labels"]) - each["labels"].count(IGNORED) for each in sequences],
        "places": [row["place"] for row in rows],
    }


class ReferenceTrainer(ScheduledTrainer):
    """The reference has two scores for each row, which `reference_scores` computes before the first step."""

    aux_loss_enabled: bool
    outputs: tuple[str, ...] = ("log_probs",)  # what the loss needs of each token

    def __init__(self, context: Context, **arguments: Any) -> None:
        super().__init__(context, **arguments)
        self.loss_is_scaled_for_ga = True
        self._sums: Counter[str] = Counter()  # they stay on the device until the step ends
        is_plain = self.outputs == ("log_probs",) and not self.aux_loss_enabled
        self._whole_logits = context.plan.whole_logits and can_keep_logits(self.bare_model) and is_plain
        add_fused_lm_head(self.bare_model, outputs=self.outputs)

        pad_id, free = self.processing_class.pad_token_id, context.plan.padding_free
        multiple = None if free else self.args.pad_to_multiple_of
        collate = self.with_images(
            DataCollatorForLanguageModeling(pad_id, padding_free=free, pad_to_multiple_of=multiple)
        )
        self._collate = partial(with_row_lengths, collate, self.bare_model) if free else collate
        for module in self.model.modules():  # TRL has turned off all dropout, and this one was asked for
            if context.spec.lora and context.spec.lora.dropout and isinstance(module, LoraLayer):
                module.lora_dropout["default"].p = context.spec.lora.dropout

    def collator(self, sequences_of: Callable[[list[Json]], list[Json]]) -> Callable[[list[Json]], Json]:
        return partial(_collate_rows, self._collate, sequences_of)

    def filler(self) -> Json:
        """A row for a rank that has none."""
        raise NotImplementedError

    def reference_scores(self, rows: list[Json]) -> torch.Tensor:
        """Two lines, each with a score for every row."""
        raise NotImplementedError

    def _summed_loss(self, model: Any, inputs: Any) -> tuple[torch.Tensor, Counter[str]]:
        """Of a micro batch, with the sums that the method's metrics are made from."""
        raise NotImplementedError

    def rows(self, dataset: Dataset) -> PlacedRows:
        return PlacedRows(dataset, self.filler(), 0 if dataset is self.train_dataset else len(self.train_dataset))

    def row_at(self, place: int) -> Json:
        training = len(self._training_rows)
        row: Json = self._training_rows[place] if place < training else self._eval_rows[place - training]
        return row

    def before_the_steps(self, steps_done: int) -> None:
        context, path = self._context, self._context.folder.prepared / EVAL_FILE
        self._training_rows = self.rows(self.train_dataset)
        self._eval_rows = self.rows(Dataset.from_file(str(path))) if path.exists() else self._training_rows

        def score(places: list[int]) -> Table:
            with torch.no_grad(), self.accelerator.autocast():
                table: Table = self.reference_scores(list(map(self.row_at, places))).T.cpu().numpy()
            return table

        reference = ReferenceScores(context.folder, context.record.facts, context.schedule, context.group)
        self.reference = reference.load_or_compute(steps_done, score, context.batcher, context.channel)

    def score_answers(self, model: Any, inputs: Any) -> tuple[dict[str, torch.Tensor], Any]:
        """The tokens' scores, in a padded line for each sequence's answer, and the router loss."""
        routing = {"output_router_logits": True} if self.aux_loss_enabled else {}
        outputs = token_log_probs(model, inputs["sequences"], whole_logits=self._whole_logits, **routing)
        found = {name: getattr(outputs, name)[outputs.label_mask] for name in self.outputs}
        found["mask"] = torch.ones_like(found["log_probs"], dtype=torch.long)
        rows = {name: pad_sequence(each.split(inputs["answer_lengths"]), True) for name, each in found.items()}
        return rows, outputs.aux_loss if self.aux_loss_enabled else None

    def compute_loss(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        """A micro batch's part in the mean over a step's rows. The ranks' gradients are averaged."""
        loss, sums = self._summed_loss(model, inputs)
        self._sums.update(sums)
        rows = len(self._context.schedule.rows_of(self.state.global_step + 1))
        return loss * self.accelerator.num_processes / rows

    def summed_eval_loss(self, rows: list[Any]) -> tuple[float, int]:
        inputs = self.to_device(self.data_collator(rows))
        with torch.no_grad(), self.accelerator.autocast():
            loss, _ = self._summed_loss(self.model_to_evaluate(), inputs)
        return loss.item(), sum(row["place"] != FILLER for row in rows)
