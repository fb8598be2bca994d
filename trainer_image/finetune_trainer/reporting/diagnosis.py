"""Tells a failure's reason from its text."""

import re
import traceback

from finetune_api.reasons import JobError, Reason, gist
from finetune_api.reports import Failure

_PEER = "It lost its connection to another rank. Look for that rank's error in the run folder's logs."
# The first match wins: NCCL reports a device that is full, or a peer that is gone, as an error of its own.
_KNOWN: list[tuple[Reason, str, str]] = [
    (
        Reason.DISK_FULL,
        r"No space left on device|Disk quota exceeded|PytorchStreamWriter failed writing|unexpected pos \d+ vs \d+",
        "Free or enlarge the volume of output.uri, lower checkpoints.keep, or raise compute.scratch.",
    ),
    (
        Reason.POD_OUT_OF_MEMORY,
        r"DefaultCPUAllocator: (can't allocate|not enough) memory|^MemoryError|std::bad_alloc|Cannot allocate memory",
        "",
    ),
    (  # CUDA refuses pinned memory of the host in the same words as its own
        Reason.POD_OUT_OF_MEMORY,
        r"out of memory[\s\S]*(pin_memory|cudaHostAlloc|cudaHostRegister)",
        "It is the host's memory that ran out, not the device's.",
    ),
    (
        Reason.DEVICE_OUT_OF_MEMORY,
        r"CUDA out of memory|CUDA error: out of memory|Cuda failure (2 )?'out of memory'|CUBLAS_STATUS_ALLOC_FAILED"
        r"|CUDNN_STATUS_ALLOC_FAILED|torch\.OutOfMemoryError|PT_DEVMEM Allocation failed",
        "",
    ),
    (
        Reason.DEVICE_UNAVAILABLE,
        r"Found no NVIDIA driver|NVIDIA driver on your system is too old|CUDA driver version is insufficient"
        r"|no CUDA-capable device|No CUDA GPUs are available|no kernel image is available|busy or unavailable"
        r"|system not yet initialized|Device acquire failed|synStatus=8 ",
        "Check the node's driver and device plugin, and that the image is built for this device.",
    ),
    (
        Reason.CRASHED,
        r"device-side assert triggered|an illegal memory access was encountered",
        "Set CUDA_LAUNCH_BLOCKING=1 in env to find the operation at fault.",
    ),
    (
        Reason.CRASHED,
        r"Graph compile failed",
        "Gaudi's compiler refused an operation. Try compute.gaudiMode eager, then compute.attention eager.",
    ),
    (
        Reason.DEVICE_ERROR,
        r"uncorrectable (ECC|NVLink) error|unspecified launch failure|GPU has fallen off the bus|GPU is lost"
        r"|CUDA error: unknown error|CUBLAS_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR)|Device critical error",
        "If it comes again on the same node, drain that node and have its device checked.",
    ),
    (
        Reason.PEER_LOST,
        r"Connection (closed|reset) by (remote )?peer|ncclRemoteError|remote process exit|Socket closed by peer"
        r"|Failed to recv, got 0 bytes|Connection was likely closed|gloo/transport.*(Broken pipe|Connection refused)",
        _PEER,
    ),
    (
        Reason.COMMUNICATION_ERROR,
        r"Watchdog caught collective operation timeout|Timed out waiting \d+ms for (send|recv)|NCCL error"
        r"|nccl(System|Internal|UnhandledCuda|InvalidUsage)Error|ncclInvalidUsage|hccl(System|Internal|Socket)Error"
        r"|HCCL error|Collective call returned error|Dist(Network|Store|Backend)Error|Gloo connectFullMesh failed"
        r"|client socket has timed out|RendezvousTimeoutError",
        "Check that the pods can reach each other on every port. NCCL_DEBUG=INFO in env tells more.",
    ),
]
_MESSAGE_CHARACTERS = 600


def failure_of(error: BaseException, rank: int | None) -> Failure:
    if isinstance(error, JobError):
        return Failure(rank=rank, reason=error.reason, message=printable(error.message)[:2048])
    text = f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    # "CUDA out of memory" comes from the device's allocator, whatever the line does besides.
    line = frames[-1].line if frames and "CUDA out of memory" not in text else ""
    return diagnose(f"{text}\n{line}", summary=text, rank=rank)


def diagnose(evidence: str, *, summary: str, rank: int | None) -> Failure:
    matches = ((reason, cure) for reason, pattern, cure in _KNOWN if re.search(pattern, evidence, re.MULTILINE))
    reason, cure = next(matches, (Reason.CRASHED, "" if rank is None else "Its log is in the run folder."))
    summary = gist(printable(summary), _MESSAGE_CHARACTERS)
    subject = "The trainer" if rank is None else f"Rank {rank}"
    return Failure(rank=rank, reason=reason, message=f"{subject} failed: {summary.rstrip('.')}. {cure}".rstrip())


def printable(text: str) -> str:
    """Half a surrogate pair can be in a Python string, but in no JSON."""
    return text.encode(errors="backslashreplace").decode()
