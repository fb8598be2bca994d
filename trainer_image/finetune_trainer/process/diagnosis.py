"""Tells a failure's reason from its text."""

import re
import traceback

from finetune_api.catalog.traits import DEVICES
from finetune_api.protocol.job_file import AGENT_PORT, RENDEZVOUS_PORT
from finetune_api.reasons import JobError, Reason, gist
from finetune_api.status.reports import Failure
from finetune_trainer.devices import ErrorText, support_of

_PEER = "It lost its connection to another rank. Look for that rank's error in the run folder's logs."
OPEN_EVERY_PORT = (
    "Let the pods reach each other on every port. If they have several networks, name one in env, as "
    "GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME. NCCL_DEBUG=INFO tells more."
)
# The first match wins. Many things run out with the same errno as a disk or as memory, so they come before those two,
# and NCCL reports a device that is full, or a peer that is gone, as an error of its own.
_KNOWN: list[ErrorText] = [
    (
        Reason.COMMUNICATION_ERROR,
        r"/dev/shm/.*No space left on device|creating shared memory segment /dev/shm/\S+ \(size \d+\)$"
        r"|file </torch_\w+>: (No space left|Success|Resource temporarily)|(out of|insufficient) shared memory",
        "/dev/shm is too small. Mount nothing over it in podTemplate, or give Docker a larger --shm-size.",
    ),
    (
        Reason.COMMUNICATION_ERROR,
        r"(ibv_|mlx5dv_|NET/OFI ).*Cannot allocate memory|RLIMIT_MEMLOCK",
        "RDMA has reached the limit on locked memory. Set LimitMEMLOCK=infinity for the nodes' container runtime: see "
        "docs/guides/clusters.md.",
    ),
    (
        Reason.COMMUNICATION_ERROR,
        r"EADDRINUSE|[Aa]ddress already in use",
        f"Another program holds port {AGENT_PORT} or {RENDEZVOUS_PORT}. With hostNetwork they are the node's ports: "
        "stop that program, use other nodes, or do without hostNetwork.",
    ),
    (
        Reason.COMMUNICATION_ERROR,
        r"Unable to find address for|no socket interface found|NET/Socket : no interface found",
        "GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME in env names no interface of this pod. Correct it, or leave it out.",
    ),
    (
        Reason.COMMUNICATION_ERROR,
        r"Failed to initialize any NET plugin|Error: network \S+ not found",
        "NCCL_NET in env names a network that this pod lacks. Give it those devices and their plugin, or leave it out.",
    ),
    (
        Reason.DIVERGED,
        r"Current loss scale already at minimum|probability tensor contains either|total norm of order .* non-finite",
        "The model's numbers are no longer finite. Lower training.learningRate, or use bf16 or fp32 as "
        "training.precision.",
    ),
    (
        Reason.DISK_FULL,
        r"No space left on device|Disk quota exceeded|PytorchStreamWriter failed writing|unexpected pos \d+ vs \d+",
        "Free or enlarge the volume of output.uri, lower checkpoints.keep, or raise compute.scratch.",
    ),
    (
        Reason.POD_OUT_OF_MEMORY,
        r"DefaultCPUAllocator: (can't allocate|not enough) memory|^MemoryError|std::bad_alloc|Cannot allocate memory"
        r"|^(_Array|Arrow)MemoryError|memory allocation of \d+ bytes failed|Failed to (malloc|CUDA host alloc) \d+",
        "",
    ),
    *(text for device in DEVICES.values() for text in support_of(device).error_texts),
    (Reason.DEVICE_OUT_OF_MEMORY, r"(^|torch\.)OutOfMemoryError", ""),
    (  # a connection that was never made
        Reason.COMMUNICATION_ERROR,
        r"connectFullMesh failed.*(timed out|refused|unreachable|No route)"
        r"|[Cc]onnect to \S+ (failed|returned).*(timed out|refused|unreachable|No route)",
        OPEN_EVERY_PORT,
    ),
    (  # RDMA cannot tell the two apart, and this reason yields to another pod's
        Reason.PEER_LOST,
        r"NET/IB ?: Got completion from peer",
        f"{_PEER} If there is none, check the RDMA network, NCCL_IB_HCA and NCCL_IB_GID_INDEX.",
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
        OPEN_EVERY_PORT,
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
