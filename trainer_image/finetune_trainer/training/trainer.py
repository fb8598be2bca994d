"""What every method's trainer shares: our order of rows, and our hand on every step.

All use of TRL's and transformers' private methods is here and in the *_trainer modules.
"""

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import PrinterCallback, Trainer, TrainerCallback
from transformers.trainer import TRAINER_STATE_NAME, TRAINING_ARGS_NAME

from finetune_trainer.data.encoding import IGNORED
from finetune_trainer.data.shares import FILLER, Share
from finetune_trainer.data.token_files import TRAIN_FILE, row_lengths
from finetune_trainer.training.context import Context
from finetune_trainer.tuning import speed


class StepListener(Protocol):
    def begin(self) -> None: ...

    def after_step(self, step: int, loss: float, grad_norm: float | None, learning_rate: float) -> None: ...


class Rows:
    """A token file's rows, and the filler."""

    def __init__(self, dataset: Dataset, pad_id: int) -> None:
        self._dataset = dataset
        self._filler: dict[str, Any] = {"input_ids": [pad_id] * 2, "labels": [IGNORED] * 2}
        if "seq_lengths" in dataset.column_names:
            self._filler["seq_lengths"] = [2]

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        return self._filler if index == FILLER else self._dataset[index]


class MicroBatches:
    """The rest of the run as one epoch, so that Trainer's own reckoning of epochs never applies."""

    def __init__(self, context: Context, steps_done: int) -> None:
        self._schedule, self._share = context.schedule, context.share
        self._steps = range(steps_done + 1, context.total_steps + 1)
        self._accumulation = context.plan.gradient_accumulation
        self._lengths = row_lengths(context.folder.prepared / TRAIN_FILE)

    def __len__(self) -> int:
        return len(self._steps) * self._accumulation

    def __iter__(self) -> Iterator[list[int]]:
        for step in self._steps:
            yield from self._share.micro_batches(self._schedule.rows_of(step), self._lengths, self._accumulation)


def with_row_lengths(collate: Any, rows: list[Any]) -> Any:
    """As plain numbers, since reading them from the device would make every layer wait for it."""
    lengths = (length for row in rows for length in row.get("seq_lengths", [len(row["input_ids"])]))
    return collate(rows) | {"row_lengths": tuple(lengths)}


def seed_torch(*entropy: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


class _Hooks(TrainerCallback):
    def __init__(self, context: Context, listener: StepListener) -> None:
        self._context = context
        self._listener = listener

    def on_train_begin(self, *_: Any, model: Any, **__: Any) -> None:
        self._listener.begin()
        # Only now: generating the first answers turns recomputation on again for every layer.
        if (count := self._context.plan.recomputed_layers) is not None:
            speed.recompute_only(model, count)

    def on_step_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        # Dropout then repeats after a resume, whatever was evaluated or generated in between.
        seed_torch(args.seed, state.global_step, self._context.group.rank)

    def on_substep_end(self, *_: Any, **__: Any) -> None:
        self._context.exchange.beat()


class ScheduledTrainer(Trainer):
    """A method's trainer descends from this, and then from TRL's."""

    data_collator: Any
    micro_batches = MicroBatches

    def __init__(self, context: Context, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._context = context
        self._last_step = 0
        self._lengths = row_lengths(context.folder.prepared / TRAIN_FILE)
        self.remove_callback(PrinterCallback)
        for weight in self.model.parameters():  # the loss scaler refuses fp16 gradients, as of added tokens' embeddings
            if weight.requires_grad and weight.dtype == torch.float16 and not self.is_deepspeed_enabled:
                weight.data = weight.data.float()
        if context.spec.lora:  # embeddings that train are in the adapter already, and PEFT would save them twice
            self.model.save_pretrained = partial(self.model.save_pretrained, save_embedding_layers=False)

        if context.device.precision != "fp32" and not self.is_deepspeed_enabled:
            speed.leave_casts_to_autocast(self.model)
        if context.group.size == 1:  # DDP would copy every gradient, in order to send it nowhere
            self.accelerator.prepare_model = partial(self.accelerator.prepare_model, evaluation_mode=True)
        speed.keep_frozen_weights_from_ddp(self.model)
        if context.plan.compile:
            speed.compile_pointwise_parts(self.model)

    @property
    def bare_model(self) -> Any:
        return self.model.get_base_model() if self._context.spec.lora else self.model

    def before_the_steps(self, steps_done: int) -> None:
        """The model is on its devices, with the weights of that step."""

    def tokens_of(self, step: int) -> int:
        return int(self._lengths[self._context.schedule.rows_of(step)].sum())

    def take_metrics(self) -> dict[str, float]:
        """The method's own numbers for the step that was just made. Every rank calls it, and gets the same."""
        return {}

    def floating_point_ops(self, inputs: Any) -> int:
        """Trainer would count the parameters again for every micro batch."""
        return 0

    def run(self, listener: StepListener, checkpoint: Path | None, steps_done: int) -> None:
        self._listener, self._last_step = listener, steps_done
        self.add_callback(_Hooks(self._context, listener))
        self.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)

    def rows(self, dataset: Dataset) -> Rows:
        return Rows(dataset, self.processing_class.pad_token_id)

    def begin_evaluation(self) -> Share:
        return self._context.share

    @abstractmethod
    def summed_eval_loss(self, rows: list[Any]) -> tuple[float, int]:
        """The sum of the rows' losses, and the number of tokens, pairs or prompts in it."""

    def model_to_evaluate(self) -> Any:
        model = self.model_wrapped if self.is_deepspeed_enabled else self.model
        model.eval()
        return model

    def save_state(self, folder: Path) -> None:
        if not self.is_deepspeed_enabled:  # its own checkpoint has the weights
            self.save_weights(folder)
        self._save_optimizer_and_scheduler(str(folder))
        self._save_scaler(str(folder))
        if self._context.group.leads:
            self.state.save_to_json(str(folder / TRAINER_STATE_NAME))

    def save_weights(self, folder: Path) -> None:
        self.save_model(str(folder), _internal_call=True)
        if self._context.group.leads:
            (folder / TRAINING_ARGS_NAME).unlink()  # a pickle, and one that may hold a token

    def load_weights(self, checkpoint: Path) -> None:
        self.state.best_model_checkpoint = str(checkpoint)
        self._load_best_model()

    def get_train_dataloader(self) -> DataLoader:
        return self._loader(steps_done=0)

    def get_resumed_dataloader(self, dataloader: DataLoader, num_batches: int) -> DataLoader:
        return self._loader(steps_done=num_batches // self.args.gradient_accumulation_steps)

    def _loader(self, steps_done: int) -> DataLoader:
        return DataLoader(
            self.rows(self.train_dataset),
            batch_sampler=self.micro_batches(self._context, steps_done),
            collate_fn=self.data_collator,
            num_workers=self.args.dataloader_num_workers,
            prefetch_factor=self.args.dataloader_prefetch_factor,
            pin_memory=self.args.dataloader_pin_memory and self._context.device.type == "cuda",
        )

    def _load_rng_state(self, checkpoint: str | None) -> None:
        """Each step seeds itself."""

    def _maybe_log_save_evaluate(
        self, tr_loss: torch.Tensor, grad_norm: Any, *_: Any, learning_rate: float | None = None, **__: Any
    ) -> None:
        if self.state.global_step == self._last_step:  # called again as the epoch ends
            return
        self._last_step = self.state.global_step
        loss = tr_loss.item()
        tr_loss.zero_()
        if self.is_deepspeed_enabled:
            grad_norm = self.model_wrapped.get_global_grad_norm()
        norm = None if grad_norm is None else float(grad_norm)
        self._listener.after_step(self._last_step, loss, norm, float(learning_rate or 0))
