"""One NVIDIA GPU."""

from collections.abc import Iterable

import torch

from finetune_api.catalog.cards import card_named
from finetune_api.quantities import GIB
from finetune_api.spec import JobSpec
from finetune_api.status.facts import Facts
from finetune_trainer.devices.cuda.driver import check_gpus
from finetune_trainer.devices.device import Device
from finetune_trainer.devices.transport import nccl_transport
from finetune_trainer.patches.torch import turn_off_cudnn_attention

_LARGEST_CONTEXT_BYTES = 2 * GIB  # what CUDA itself may hold of a card that nobody shares; the plan allows for it


class Gpu(Device):
    backend = "nccl"
    pins_memory = True

    def __init__(self, spec: JobSpec, local_rank: int) -> None:
        super().__init__(spec, local_rank)
        check_gpus(spec.compute.devices_per_node)
        torch.cuda.set_device(local_rank)
        turn_off_cudnn_attention()
        self.name = f"cuda:{local_rank}"
        if spec.training.precision == "auto" and not torch.cuda.is_bf16_supported(including_emulation=False):
            self.precision = "fp16"

    def memory_bytes(self) -> int:
        """Under MPS or time slicing the total is the whole card's, and this process's share is what is free."""
        free, total = map(int, torch.cuda.mem_get_info())
        return free if total - free > _LARGEST_CONTEXT_BYTES else total

    def peak_memory_bytes(self) -> int:
        return int(torch.cuda.max_memory_allocated())

    def is_broken(self) -> bool:
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            return True
        return False

    def peak_operations(self, facts: Facts) -> float | None:
        """The card's peak operations a second, or None for an unknown card or a MIG slice."""
        card = card_named(name := torch.cuda.get_device_name())
        return card.operations if card and "MIG" not in name else None

    def transport(self, links: Iterable[str]) -> str:
        return nccl_transport(links)


DEVICE = Gpu
