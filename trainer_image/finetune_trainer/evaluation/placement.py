"""Puts a model on the devices to answer: whole on each rank, or sharded over them if no device holds it."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from finetune_api.status.plan import Plan
from finetune_trainer.data.images.processing import ImageProcessor
from finetune_trainer.devices.device import Device
from finetune_trainer.devices.group import Group
from finetune_trainer.engines import Engine
from finetune_trainer.evaluation.models import RunModel
from finetune_trainer.generation.batches import row_bytes
from finetune_trainer.generation.generator import Generator
from finetune_trainer.loop.kernel_history import KernelHistory
from finetune_trainer.models.structure import without_peft

_USABLE = 0.85  # of a device's memory
_MOST_FOR_WEIGHTS = 0.75  # of that, before they are split
_POD_OVER_ESTIMATE = 1.75  # a training pod's limit is twice its estimate
_MOST_ROWS_ON_A_CPU, _MOST_ROWS = 128, 256


@dataclass(frozen=True)
class Placement:
    plan: Plan
    device: Device
    engine: Engine
    group: Group
    kernels: KernelHistory

    @contextmanager
    def load(self, model: RunModel, processor: ImageProcessor | None, beat: Callable[[], None]) -> Iterator[Generator]:
        """Frees the model's memory at its end, for the next one."""
        device, engine = self.device, self.engine
        is_too_large = model.weight_bytes(device.dtype) > _MOST_FOR_WEIGHTS * self._usable_bytes()
        split = self.plan.layout.shards_weights and any(self.group.gather(is_too_large))

        def load() -> Any:
            loaded = model.load(device.dtype, device.name, engine.gathered, split=split)
            self.kernels.check_unasked(without_peft(loaded), self.plan, device, engine.gathered)
            return loaded

        offload = self.plan.offload == "all"
        holding = contextmanager(engine.shard_for_inference)(load, device.precision, offload=offload) if split else None
        with holding or nullcontext(load()) as module:
            generator = Generator(module, device.name, beat, processor, split)
            del holding, module
            if model.is_fp8:
                _round_as_in_fp8(generator)
            yield generator
        generator.model = None
        gc.collect()
        if torch.accelerator.is_available():
            torch.accelerator.empty_cache()

    def rows_that_fit(self, model: RunModel, generator: Generator, new_tokens: int) -> Callable[[int], int]:
        """How many prompts fit beside the weights, by the length of the longest. It is the same on every rank."""
        dtype = self.device.dtype
        weights = model.weight_bytes(dtype) / (self.group.size if generator.is_sharded else 1)
        free = min(self.group.gather(self._usable_bytes() - weights))
        bytes_of = row_bytes(generator.model.config.get_text_config(), model.record.facts, dtype.itemsize, new_tokens)
        most = _MOST_ROWS_ON_A_CPU if self.device.traits.is_host else _MOST_ROWS
        return lambda length: max(1, min(most, int(free / bytes_of(length))))

    def _usable_bytes(self) -> float:
        plan = self.plan
        if not self.device.traits.is_host:
            return _USABLE * (plan.hardware.device_bytes or self.device.memory_bytes())
        allowed = _POD_OVER_ESTIMATE * plan.device_memory_bytes
        return min(allowed, plan.hardware.device_bytes or allowed) - (plan.memory.runtime if plan.memory else 0)


def _round_as_in_fp8(generator: Generator) -> None:
    from finetune_trainer.export.fp8 import round_inputs

    _ = generator.joins_rows_with  # proved first, since rounding magnifies the last bits that a proof allows for
    round_inputs(generator.model)
