"""What every method's trainer shares: our order of rows, and our hand on every step."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import PrinterCallback, Trainer, TrainerCallback
from transformers.trainer import TRAINER_STATE_NAME, TRAINING_ARGS_NAME

from finetune_api.status.reports import Transform
from finetune_trainer.data.images.image_file import ImageReader
from finetune_trainer.data.images.processing import ImageProcessor
from finetune_trainer.data.micro_batches import MicroBatcher
from finetune_trainer.data.tokens.token_files import TRAIN_FILE, row_lengths
from finetune_trainer.loop.batches import MicroBatches, Rows
from finetune_trainer.loop.collators import WithImages
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.kernel_faults import blaming
from finetune_trainer.models.adapters.token_rows import add_token_row_param_group
from finetune_trainer.models.loading.towers import set_frozen_towers_to_eval
from finetune_trainer.patches.peft import save_embeddings_once
from finetune_trainer.patches.transformers import TrainerHooks
from finetune_trainer.run.model_files import fetch_model


class StepListener(Protocol):
    def begin(self) -> None: ...

    def after_step(self, step: int, loss: float, grad_norm: float | None, learning_rate: float) -> None: ...


@dataclass(frozen=True)
class Resume:
    """Where training goes on from."""

    step: int = 0
    folder: Path | None = None  # a checkpoint that Trainer loads by itself
    load: Callable[[], None] = lambda: None  # loads the rest, once the optimizer exists


def seed_torch(*entropy: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


class _Hooks(TrainerCallback):
    def __init__(self, context: Context, listener: StepListener, resume: Resume) -> None:
        self._resume = resume
        self._context = context
        self._listener = listener

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._resume.load()
        self._listener.begin()

    def on_step_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        # Dropout then repeats after a resume, whatever was evaluated or generated in between.
        seed_torch(args.seed, state.global_step, self._context.group.rank)

    def on_substep_end(self, *_: Any, **__: Any) -> None:
        self._context.channel.beat()


class ScheduledTrainer(TrainerHooks, Trainer):
    """A method's trainer descends from this, and then from TRL's."""

    data_collator: Any
    micro_batches = MicroBatches
    transforms: list[Transform] | None = None

    def __init__(self, context: Context, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._context = context
        self._last_step = 0
        self._lengths = row_lengths(context.folder.prepared / TRAIN_FILE)
        self.remove_callback(PrinterCallback)
        if context.spec.lora:
            save_embeddings_once(self.model)

    @property
    def bare_model(self) -> Any:
        return self.model.get_base_model() if self._context.spec.lora else self.model

    def with_images(self, collate: Any) -> Any:
        """Wraps a collator of single sequences, if the run has images."""
        context, prepared = self._context, self._context.folder.prepared
        if context.record.facts.images is None:
            return collate
        processor = ImageProcessor(context.spec, fetch_model(context.job, "model.uri", context.record.model))
        set_frozen_towers_to_eval(self.bare_model)
        return WithImages(
            collate,
            processor,
            ImageReader(prepared),
            always_an_image=context.group.size > 1 and context.plan.layout.shards_weights,
        )

    def create_optimizer(self, model: Any = None) -> Any:
        if self.optimizer is None:
            add_token_row_param_group(super().create_optimizer(model), self.model)
        return self.optimizer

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

    def run(self, listener: StepListener, resume: Resume) -> None:
        self._listener, self._last_step = listener, resume.step
        self._steps_to_skip = 0 if resume.folder else resume.step
        self.add_callback(_Hooks(self._context, listener, resume))
        with blaming(self._context, self.transforms or []):
            self.train(resume_from_checkpoint=str(resume.folder) if resume.folder else None)

    def rows(self, dataset: Dataset) -> Rows:
        return Rows(dataset, self.processing_class.pad_token_id)

    def begin_evaluation(self) -> MicroBatcher:
        return self._context.share

    @abstractmethod
    def summed_eval_loss(self, rows: list[Any]) -> tuple[float, int]:
        """The sum of the rows' losses, and the number of tokens, pairs or prompts in it."""

    def model_to_evaluate(self) -> Any:
        model = self._context.engine.model_to_evaluate(self)
        model.eval()
        return model

    def save_state(self, folder: Path) -> None:
        self._context.engine.save_state(self, folder)
        if self._context.group.leads:
            self.state.save_to_json(str(folder / TRAINER_STATE_NAME))

    def save_weights(self, folder: Path) -> None:
        self.save_model_locally(folder)
        if self._context.group.leads:
            (folder / TRAINING_ARGS_NAME).unlink()  # a pickle, and one that may hold a token

    def get_train_dataloader(self) -> DataLoader:
        """Trainer asks for the whole run's, and skips ahead only if it has loaded a checkpoint itself."""
        return self._loader(steps_done=self._steps_to_skip)

    def get_resumed_dataloader(self, dataloader: DataLoader, num_batches: int) -> DataLoader:
        return self._loader(steps_done=num_batches // self.args.gradient_accumulation_steps)

    def _loader(self, steps_done: int) -> DataLoader:
        return DataLoader(
            self.rows(self.train_dataset),
            batch_sampler=self.micro_batches(self._context, steps_done),
            collate_fn=self.data_collator,
            num_workers=self.args.dataloader_num_workers,
            prefetch_factor=self.args.dataloader_prefetch_factor,
            pin_memory=self.args.dataloader_pin_memory and self._context.device.pins_memory,
        )

    def after_optimizer_step(self, summed_loss: Any, grad_norm: Any, learning_rate: float | None) -> None:
        if self.state.global_step == self._last_step:
            return
        self._last_step = self.state.global_step
        loss = summed_loss.item()
        summed_loss.zero_()
        norm = self._context.engine.gradient_norm(self, grad_norm)
        self._listener.after_step(
            self._last_step, loss, None if norm is None else float(norm), float(learning_rate or 0)
        )
