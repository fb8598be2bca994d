"""What carries the ranks' gradients. NCCL chooses that by itself, and says it only in its log."""

import os
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from finetune_api.status.warnings import JobWarning, WarningReason, warning

# Such as "Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/2/GDRDMA", from NCCL's src/transport/.
_LINK = re.compile(r"NCCL INFO .* via (?:(?:COLL)?NET/(?P<network>[^/\n]+)/\d|(?P<local>P2P|SHM)/)")
_LOCAL = {"P2P", "SHM"}
_SOCKETS = "Socket"
_RDMA_CARDS = Path("/sys/class/infiniband")  # RoCE and EFA too
_RDMA_DEVICE_FILES = Path("/dev/infiniband")
_MOST_BYTES = 2**24  # the links come early, and a log of every collective has no end


class NcclLog:
    """NCCL's log, to be made before NCCL starts. Unless the user has asked for it, it goes to a file of its own."""

    def __init__(self, own_file: Path, output: Path) -> None:
        """`output` is where this process's output goes."""
        self._is_ours = "NCCL_DEBUG" not in os.environ
        if self._is_ours:
            os.environ["NCCL_DEBUG"] = "INFO"
            os.environ.setdefault("NCCL_DEBUG_SUBSYS", "INIT")
            os.environ.setdefault("NCCL_DEBUG_FILE", str(own_file).replace("%", "%%"))
        fields = {"%%": "%", "%h": socket.gethostname().partition(".")[0], "%p": str(os.getpid())}
        path = Path(re.sub("%[%hp]", lambda match: fields[match[0]], os.environ.get("NCCL_DEBUG_FILE", "")))
        self._paths = path, output  # it prints when it cannot open the file

    def links(self) -> set[str]:
        """The kinds of link that this rank has made so far."""
        return {match["network"] or match["local"] for path in self._paths for match in _LINK.finditer(_read(path))}

    def unseen_warnings(self) -> list[str]:
        """NCCL's warnings that the user has not seen. An error names only the last; the first is often the cause."""
        return re.findall(r"^.*NCCL WARN .*$", _read(self._paths[0]), re.MULTILINE)[:20] if self._is_ours else []


def nccl_transport(links: Iterable[str]) -> str:
    """Names the networks that the links take, since those set the pace, else the local links, else "NCCL"."""
    kinds = set(links)
    return ", ".join(sorted(kinds - _LOCAL or kinds))[:64] or "NCCL"


def slow_network(transport: str | None, nodes: int) -> JobWarning | None:
    if _SOCKETS not in (transport or "").split(", "):
        return None
    if not (cards := ", ".join(_rdma_cards()[:4])):
        cure = "The pod sees no RDMA card. Use nodes that have one, fewer nodes, or a larger training.globalBatchSize."
    elif any(_RDMA_DEVICE_FILES.glob("uverbs*")):
        cure = f"NCCL_DEBUG=INFO in env tells why it passed over {cards}; EFA needs its NCCL plugin in the image."
    else:
        cure = f"The node has {cards}, but the pod has no {_RDMA_DEVICE_FILES}: request RDMA devices in podTemplate."
    return warning(
        WarningReason.SLOW_NETWORK,
        f"NCCL joins the {nodes} nodes over TCP, so the GPUs may spend much of each step waiting. {cure} "
        "See docs/guides/clusters.md.",
    )


def _rdma_cards() -> list[str]:
    """The RDMA cards with a link. A pod sees its node's, whether or not it was given them."""
    states = _RDMA_CARDS.glob("*/ports/*/state")
    return sorted({state.parents[2].name for state in states if "ACTIVE" in _read(state)})


def _read(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():  # NCCL_DEBUG_FILE may name a pipe or a terminal
            with path.open(errors="replace") as file:
                return file.read(_MOST_BYTES)
    return ""
