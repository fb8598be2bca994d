"""Whether this image can compute on the pod's GPUs, and if not, which of the driver, the card and the image to change.

torch itself says only that it finds no device, or fails at the first kernel.
"""

import ctypes
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from finetune_api.catalog.cuda_builds import CUDA_BUILDS
from finetune_api.reasons import JobError, Reason

_KERNEL_MODULE = Path("/proc/driver/nvidia/version")
_BUILDS = {int(version): build for version, build in CUDA_BUILDS.items()}
# By the result of cuInit.
_CURES = {
    34: "The library is the toolkit's stub: take its folder out of LD_LIBRARY_PATH.",
    802: "Start NVIDIA's Fabric Manager on the node, in the driver's version.",
    803: "The library and the kernel module are of different drivers: reboot the node if its driver was upgraded, and "
    "keep CUDA's compat folder out of LD_LIBRARY_PATH.",
    804: "Keep CUDA's compat folder out of LD_LIBRARY_PATH, since this card cannot use it.",
}
_NO_DEVICE = 100


@dataclass(frozen=True)
class Driver:
    version: str | None  # of the node's kernel module, such as 550.54.15
    cuda: int | None = None  # the newest CUDA that its library runs, such as 12040; None if the pod has no library
    status: int = 0  # of cuInit
    status_text: str = ""

    def __str__(self) -> str:
        name = f"NVIDIA driver {self.version}" if self.version else "an NVIDIA driver"
        return f"{name} (up to CUDA {self.cuda // 1000}.{self.cuda % 1000 // 10})" if self.cuda else name


def check_gpus(wanted: int) -> None:
    if torch.version.cuda is None:
        raise JobError(
            Reason.DEVICE_UNAVAILABLE,
            f"compute.accelerator is nvidia, but this torch, {torch.__version__}, is built without CUDA. Use the "
            "trainer's cuda image or a CUDA build of torch, or set compute.accelerator to cpu.",
        )
    cuda = int(torch.version.cuda.partition(".")[0])
    found = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if found < wanted:
        driver = find_driver()
        problem = (not found and _why_no_gpu(driver, cuda)) or _too_few(driver, found, wanted)
        raise JobError(Reason.DEVICE_UNAVAILABLE, f"{problem} {_needs(cuda)}")
    for index in range(wanted):
        if not _has_kernels_for(capability := torch.cuda.get_device_capability(index)):
            raise JobError(Reason.DEVICE_UNAVAILABLE, _unfit_card(torch.cuda.get_device_name(index), capability, cuda))


def find_driver() -> Driver:
    version = None
    with suppress(OSError):
        if match := re.search(r"^NVRM version:.*?\s(\d{3,}(\.\d+)+)\s", _KERNEL_MODULE.read_text()):
            version = match[1]
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return Driver(version)
    cuda, text = ctypes.c_int(), ctypes.c_char_p()
    library.cuDriverGetVersion(ctypes.byref(cuda))
    status = library.cuInit(0)
    library.cuGetErrorString(status, ctypes.byref(text))
    return Driver(version, cuda.value, status, (text.value or b"").decode())


def _why_no_gpu(driver: Driver, cuda: int) -> str | None:
    if driver.cuda is None:
        if driver.version:
            return (
                f"The node has {driver}, but its library libcuda.so.1 is not in the pod. Set runtimeClassName in "
                "podTemplate to NVIDIA's runtime class, and keep /usr/local/nvidia/lib64 in LD_LIBRARY_PATH."
            )
        return (
            "No NVIDIA driver was found: there is no libcuda.so.1, and no kernel module shows. Install the driver and "
            "NVIDIA's container toolkit on the node, or set compute.accelerator to cpu."
        )
    if 0 < (theirs := driver.cuda // 1000) < cuda:
        other = f", or set the chart's cudaVersion to {theirs}" if theirs in _BUILDS else ""
        return f"The node has {driver}, which is too old. Upgrade it{other}."
    if driver.status not in (0, _NO_DEVICE):
        cure = _CURES.get(driver.status, "Check the node with nvidia-smi.")
        return f"The node has {driver}, which does not start: {driver.status_text} (error {driver.status}). {cure}"
    return None


def _too_few(driver: Driver, found: int, wanted: int) -> str:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        cure = f'CUDA_VISIBLE_DEVICES is "{visible[:100]}": remove it.'
    elif found:
        cure = "Ask for no more than that. Time slices of one GPU count as one, and so may its MIG slices."
    else:
        cure = "Check the node's device plugin or DRA driver, and that env does not set NVIDIA_VISIBLE_DEVICES."
    return f"compute.devicesPerNode is {wanted}, but {driver} shows {found} of its GPUs here. {cure}"


def _needs(cuda: int) -> str:
    driver = f"driver {_BUILDS[cuda].oldest_driver} or newer" if cuda in _BUILDS else "a driver for it"
    return f"This image has CUDA {cuda}, which needs {driver}."


def _has_kernels_for(capability: tuple[int, int]) -> bool:
    """A binary (sm) runs on the later cards of its generation, and PTX (compute) on all later cards."""
    built = [
        (kind, divmod(int(number), 10))
        for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    ]
    return not built or any(
        oldest <= capability and (kind == "compute" or oldest[0] == capability[0]) for kind, oldest in built
    )


def _unfit_card(name: str, capability: tuple[int, int], cuda: int) -> str:
    cures = [
        f"Set the chart's cudaVersion to {version}, which needs driver {build.oldest_driver} or newer, or use"
        for version, build in _BUILDS.items()
        if version != cuda and build.has_kernels_for(capability)
    ]
    return (
        f"The {name}, under {find_driver()}, has compute capability {capability[0]}.{capability[1]}, but this image's "
        f"torch for CUDA {cuda} has kernels only for {', '.join(torch.cuda.get_arch_list())}. "
        f"{cures[0] if cures else 'Use'} other cards through podTemplate.spec.nodeSelector."
    )
