"""What GRPO and distillation share: the model that trains samples completions, with our generator."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from finetune_api.base import Json
from finetune_api.status.plan import GATHERED_PARAMETERS
from finetune_trainer.data.micro_batches import MicroBatcher
from finetune_trainer.generation.prompts import Prompt
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.trainer import ScheduledTrainer, seed_torch
from finetune_trainer.models.adapters.merged import with_merged_copies


class SamplingTrainer(ScheduledTrainer):
    generation_config: Any  # TRL's trainer makes it

    @staticmethod
    def planned_arguments(context: Context) -> Json:
        name = "ds3_gather_for_generation"
        return {name: context.spec.extra_args.get(name, context.record.facts.parameters <= GATHERED_PARAMETERS)}

    @property
    def rows_per_device(self) -> int:
        return self._context.record.facts.global_batch_size // self._context.group.size

    def begin_evaluation(self) -> MicroBatcher:
        """A device samples as many completions at once as in a step."""
        seed_torch(self.args.seed, self._context.group.rank)
        return replace(self._context.batcher, micro_batch_size=self.rows_per_device, padded=True)

    @contextmanager
    def sampling(self) -> Iterator[Callable[[list[list[int]], int], list[list[int]]]]:
        """Yields a function from prompts and the most new tokens to completions. Every rank must call it as often."""
        with (
            self.generator(gather_weights=self.args.ds3_gather_for_generation) as generator,
            with_merged_copies(self.model),
        ):

            def sample(prompts: list[list[int]], new_tokens: int) -> list[list[int]]:
                config, padding = copy.copy(self.generation_config), self.args.pad_to_multiple_of or 1
                config.max_new_tokens = new_tokens
                given = prompts or [generator.stop_ids] * generator.is_sharded  # all ranks pass through such a model
                return generator.sample(list(map(Prompt, given)), config, padding)[: len(prompts)] if given else []

            yield sample
