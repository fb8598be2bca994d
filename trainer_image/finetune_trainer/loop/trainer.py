"""What every method's trainer shares: our order of rows, and our control between steps."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import PrinterCallback, Trainer, TrainerCallback
from transformers.trainer import TRAINER_STATE_NAME, TRAINING_ARGS_NAME
from trl.models import unwrap_model_for_generation

from finetune_api.base import Json
from finetune_api.status.plan import GATHERED_PARAMETERS
from finetune_api.status.reports import Transform
from finetune_trainer.data.images.image_file import ImageReader
from finetune_trainer.data.images.processing import ImageProcessor
from finetune_trainer.data.micro_batches import MicroBatcher
from finetune_trainer.data.tokens.token_files import EVAL_FILE, TRAIN_FILE, SequenceReader, row_lengths
from finetune_trainer.generation.chat import reply
from finetune_trainer.generation.generator import Generator
from finetune_trainer.generation.prompting import Prompter, kept_prompting
from finetune_trainer.inputs.model_files import fetch_model
from finetune_trainer.loop.batches import MicroBatches, Rows
from finetune_trainer.loop.collators import WithImages
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.errors import diverged
from finetune_trainer.loop.kernel_history import KernelHistory
from finetune_trainer.models.adapters.token_rows import add_token_row_param_group
from finetune_trainer.models.attention import with_stock_attention
from finetune_trainer.models.joined_rows import shares_starts
from finetune_trainer.models.loading.towers import set_frozen_towers_to_eval
from finetune_trainer.models.structure import without_peft
from finetune_trainer.patches.peft import save_embeddings_once
from finetune_trainer.patches.transformers import TrainerHooks


class StepListener(Protocol):
    """Evaluates, saves and reports between steps, in place of Trainer's own callbacks."""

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
    def __init__(
        self, context: Context, listener: StepListener, resume: Resume, begin_step: Callable[[int], None]
    ) -> None:
        self._context, self._listener, self._resume, self._begin_step = context, listener, resume, begin_step

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._resume.load()
        self._listener.begin()

    def on_step_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        self._begin_step(state.global_step + 1)
        # Dropout then repeats after a resume, whatever was evaluated or generated in between.
        seed_torch(args.seed, state.global_step, self._context.group.rank)

    def on_substep_end(self, *_: Any, **__: Any) -> None:
        self._context.channel.beat()


class ScheduledTrainer(TrainerHooks, Trainer):
    """A method's trainer descends from this, and then from TRL's."""

    data_collator: Any
    transforms: list[Transform] | None = None

    def __init__(self, context: Context, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._context, self._last_step = context, 0
        self.kernels = KernelHistory(context.folder, context.group)
        self._lengths = row_lengths(context.folder.prepared / TRAIN_FILE)
        self._sequences = SequenceReader(context.folder.prepared / TRAIN_FILE)
        self.remove_callback(PrinterCallback)
        if context.spec.lora:
            save_embeddings_once(self.model)

    @staticmethod
    def planned_arguments(context: Context) -> Json:
        """The fields of its TRL config that follow from the plan."""
        return {}

    @property
    def bare_model(self) -> Any:
        return without_peft(self.model)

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
        """Called once the model is on its devices, with the weights of that step."""

    def begin_step(self, step: int) -> None:
        """Called on every rank before the first micro batch of each step."""

    def micro_batches_of(self, step: int) -> Iterable[list[int]]:
        """The numbers of the rows in each of this rank's micro batches."""
        context = self._context
        rows = context.schedule.rows_of(step)
        sharing = self._sequences if shares_starts(self.bare_model) else None
        return context.batcher.micro_batches(rows, self._lengths, context.plan.gradient_accumulation, sharing)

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
        self.add_callback(_Hooks(self._context, listener, resume, self.begin_step))
        with self.kernels.blaming(self.transforms or []):
            self.train(resume_from_checkpoint=str(resume.folder) if resume.folder else None)

    def rows(self, dataset: Dataset) -> Rows:
        return Rows(dataset, self.processing_class.pad_token_id)

    def eval_loss(self) -> float | None:
        """Over all rows, and so the same on any layout; None if no reward scored any. A stop does not wait for it."""
        context, path = self._context, self._context.folder.prepared / EVAL_FILE
        rows = self.rows(Dataset.from_file(str(path)))
        loss_sum, tokens = 0.0, 0
        batcher = self.begin_evaluation()
        sharing = SequenceReader(path) if shares_starts(self.bare_model) and not batcher.padded else None
        for batch in batcher.micro_batches(list(range(len(rows))), row_lengths(path), sharing=sharing):
            context.stop_if_asked()
            batch_loss, batch_tokens = self.summed_eval_loss([rows[index] for index in batch])
            loss_sum, tokens = loss_sum + batch_loss, tokens + batch_tokens
            context.channel.beat()
        losses, counts = context.group.gather_numbers(loss_sum, tokens)
        if not sum(counts):
            return None
        if not math.isfinite(loss := sum(losses) / sum(counts)):
            raise diverged(f"The eval loss is {loss}", self.state.global_step)
        return loss

    def eval_loss_error(self) -> float | None:
        """The standard error of the latest eval loss, if that was sampled. Every rank calls it."""
        return None

    def sample_answers(self) -> dict[str, str]:
        """The model's present reply to each prompt of output.samples."""
        context, dataset = self._context, self._context.spec.dataset
        if not (prompts := [sample.prompt for sample in context.spec.output.samples]):
            return {}
        prompting = kept_prompting(context.folder.prepared, dataset, context.record)
        prompter = Prompter(self.processing_class, dataset, prompting)
        with self.generator(gather_weights=context.record.facts.parameters <= GATHERED_PARAMETERS) as generator:
            generator.model.eval()

            def answer_all() -> dict[str, str]:
                return {prompt: reply(generator, prompter, [prompt]) for prompt in prompts}

            return answer_all() if generator.is_sharded else context.group.from_leader(answer_all)

    def begin_evaluation(self) -> MicroBatcher:
        return self._context.batcher

    @abstractmethod
    def summed_eval_loss(self, rows: list[Any]) -> tuple[float, int]:
        """The sum of the rows' losses, and the number of tokens, pairs or prompts in it."""

    def model_to_evaluate(self) -> Any:
        model = self._context.engine.model_to_evaluate(self)
        model.eval()
        return model

    @contextmanager
    def generator(self, *, gather_weights: bool) -> Iterator[Generator]:
        """The model as it is now, made fit to generate. Under ZeRO-3 every rank must, even with gathered weights."""
        context = self._context
        with (
            with_stock_attention(self.model),
            unwrap_model_for_generation(
                self.model_wrapped,
                self.accelerator,
                gather_deepspeed3_params=gather_weights,
                gradient_checkpointing_kwargs=self.args.activation_checkpointing_kwargs,
            ) as model,
            self.accelerator.autocast(),  # PEFT generates past the forward pass that accelerate has wrapped in it
        ):
            yield Generator(
                model, self.args.device, context.channel.beat, is_sharded=context.plan.layout.shards_weights
            )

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
        steps = range(steps_done + 1, self._context.total_steps + 1)
        return DataLoader(
            self.rows(self.train_dataset),
            batch_sampler=MicroBatches(steps, self._context.plan.gradient_accumulation, self.micro_batches_of),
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
