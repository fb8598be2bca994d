"""The versions of CUDA that the trainer image is built for."""

from dataclasses import dataclass
from typing import Literal

CudaVersion = Literal[12, 13]


@dataclass(frozen=True)
class CudaBuild:
    """What torch's build for one major version of CUDA asks of a node."""

    image_variant: str
    oldest_driver: int  # its branch
    oldest_capability: tuple[int, int]
    newest_generation: int  # the major compute capability of the newest cards that it has kernels for

    def has_kernels_for(self, capability: tuple[int, int]) -> bool:
        return self.oldest_capability <= capability and capability[0] <= self.newest_generation


CUDA_BUILDS: dict[CudaVersion, CudaBuild] = {
    13: CudaBuild("cuda", 580, (7, 5), 12),  # Turing to Blackwell
    12: CudaBuild("cuda12", 525, (5, 0), 9),  # Maxwell to Hopper
}
