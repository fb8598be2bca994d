"""The device that this rank computes on."""

import importlib
from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch

from finetune_api.catalog.traits import DeviceTraits
from finetune_api.spec import JobSpec
from finetune_api.status.facts import Facts
from finetune_api.status.plan import Plan

Precision = Literal["bf16", "fp16", "fp32"]
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


class Device:
    """One rank's device: what torch calls it, its precision, its memory and its own kernels."""

    name: str  # torch's, such as cuda:0
    backend: str  # of torch.distributed
    pins_memory = False  # batches reach it faster from pinned memory

    def __init__(self, spec: JobSpec, local_rank: int) -> None:
        self.spec = spec
        self.precision: Precision = spec.expected_precision

    @property
    def traits(self) -> DeviceTraits:
        return self.spec.compute.device

    @property
    def dtype(self) -> torch.dtype:
        """The type that it computes in."""
        return DTYPES[self.precision]

    def memory_bytes(self) -> int:
        """The device's memory that this process may use."""
        raise NotImplementedError

    def peak_memory_bytes(self) -> int:
        raise NotImplementedError

    def is_broken(self) -> bool:
        """Whether a kernel's fault has left the device unusable for the rest of this process."""
        return False

    def peak_operations(self, facts: Facts) -> float | None:
        """The device's peak operations a second, or None if that is unknown."""
        return None

    def connect(self) -> None:
        """Makes the links to the other ranks' devices, so that a network which fails does so before the model loads."""
        torch.distributed.all_reduce(one := torch.ones(1, device=self.name))
        one.item()

    def transport(self, links: Iterable[str]) -> str:
        """What carries the gradients, given the links in the ranks' logs."""
        return self.backend

    def fused_attention(self, model: Any) -> str | None:
        """The name of an attention function of its own for padded rows, if one suits the model."""
        return None

    def own_compiler(self) -> Callable[[Any], None] | None:
        """What compiles a model for it, if it has a way of its own and the job asks for that."""
        return None

    def adapt_trainer(self, trainer: Any, plan: Plan, facts: Facts) -> None:
        """Adds to any method's trainer what transformers' own support of the device lacks."""


def open_device(spec: JobSpec, local_rank: int) -> Device:
    module = importlib.import_module(f"finetune_trainer.devices.{spec.compute.device.module}.device")
    device: Device = module.DEVICE(spec, local_rank)
    return device
