"""One model's turn on the devices: loaded on each rank, or split over them if no device holds it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from finetune_trainer.data.images.processing import ImageProcessor
from finetune_trainer.evaluation.models import RunModel
from finetune_trainer.generation.batches import BatchLimit, row_bytes
from finetune_trainer.generation.generator import Generator
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.kernel_faults import with_proved_kernels

_USABLE = 0.85  # of a device's memory
_MOST_FOR_WEIGHTS = 0.75  # of that, before they are split
_POD_OVER_ESTIMATE = 1.75  # a training pod's limit is twice its estimate
_MOST_ROWS_ON_A_CPU, _MOST_ROWS = 128, 256


@contextmanager
def loaded(context: Context, model: RunModel, processor: ImageProcessor | None) -> Iterator[Generator]:
    device, engine, dtype = context.device, context.engine, context.device.dtype
    is_too_large = model.weight_bytes(dtype) > _MOST_FOR_WEIGHTS * _usable_bytes(context)
    split = context.plan.layout.shards_weights and any(context.group.gather(is_too_large))

    def load() -> Any:
        return with_proved_kernels(context, model.load(dtype, device.name, engine.gathered, split=split))

    offload = context.plan.offload == "all"
    holding = contextmanager(engine.shard_for_inference)(load, device.precision, offload=offload) if split else None
    with holding or nullcontext(load()) as module:
        generator = Generator(module, device.name, context.channel.beat, processor, split)
        del holding, module
        yield generator
    generator.model = None
    gc.collect()
    if torch.accelerator.is_available():
        torch.accelerator.empty_cache()


def batch_limit(context: Context, model: RunModel, generator: Generator, new_tokens: int) -> BatchLimit:
    """The same on every rank."""
    dtype = context.device.dtype
    weights = model.weight_bytes(dtype) / (context.group.size if generator.is_split else 1)
    free = min(context.group.gather(_usable_bytes(context) - weights))
    bytes_of = row_bytes(generator.model.config.get_text_config(), model.record.facts, dtype.itemsize, new_tokens)
    return BatchLimit(free, _MOST_ROWS_ON_A_CPU if context.spec.compute.device.is_host else _MOST_ROWS, bytes_of)


def _usable_bytes(context: Context) -> float:
    plan = context.plan
    if not context.spec.compute.device.is_host:
        return _USABLE * (plan.hardware.device_bytes or context.device.memory_bytes())
    allowed = _POD_OVER_ESTIMATE * plan.device_memory_bytes
    return min(allowed, plan.hardware.device_bytes or allowed) - (plan.memory.runtime if plan.memory else 0)
