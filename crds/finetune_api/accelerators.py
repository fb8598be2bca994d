"""What differs between the kinds of device."""

from dataclasses import dataclass
from typing import Literal

AcceleratorName = Literal["nvidia", "gaudi", "cpu"]


@dataclass(frozen=True)
class Accelerator:
    resource_name: str | None
    image_variant: str
    torch_device: str
    backend: str  # torch.distributed's


ACCELERATORS: dict[AcceleratorName, Accelerator] = {
    "nvidia": Accelerator("nvidia.com/gpu", "cuda", "cuda", "nccl"),
    "gaudi": Accelerator("habana.ai/gaudi", "gaudi", "hpu", "hccl"),
    "cpu": Accelerator(None, "cpu", "cpu", "gloo"),
}
