"""The device that this rank computes on."""

import resource
import sys
from typing import Literal

import torch

from finetune_api.accelerators import ACCELERATORS
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_trainer.devices import gaudi

Precision = Literal["bf16", "fp16", "fp32"]
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


class Device:
    def __init__(self, spec: JobSpec, local_rank: int) -> None:
        compute = spec.compute
        self.type = ACCELERATORS[compute.accelerator].torch_device
        self.name = "cpu" if self.type == "cpu" else f"{self.type}:{local_rank}"
        self.backend = ACCELERATORS[compute.accelerator].backend
        if self.type == "hpu":
            gaudi.load_bridge(compute)
        self._module = None if self.type == "cpu" else getattr(torch, self.type, None)
        if self.type != "cpu":
            found = self._module.device_count() if self._module and self._module.is_available() else 0
            if not self._module or found < compute.devices_per_node:
                raise JobError(
                    Reason.DEVICE_UNAVAILABLE,
                    f"compute.accelerator is {compute.accelerator} with devicesPerNode {compute.devices_per_node}, but "
                    f"torch {torch.__version__} finds {found} such devices. Check the driver, the runtime class and "
                    "the image, or set compute.accelerator to cpu.",
                )
            if self.type == "hpu":
                self.name = gaudi.take_card()
            else:
                self._module.set_device(local_rank)
        self.precision = self._precision(spec)

    def memory_bytes(self) -> int:
        assert self._module
        return int(self._module.mem_get_info()[1])

    def peak_memory_bytes(self) -> int:
        if self._module:
            return int(self._module.max_memory_allocated())
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def _precision(self, spec: JobSpec) -> Precision:
        lacks_bf16 = self.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
        return "fp16" if lacks_bf16 and spec.training.precision == "auto" else spec.expected_precision
