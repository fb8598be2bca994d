"""Starting and ending the agent's children."""

import os
import re
import socket
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from finetune_api.protocol.job_file import EVALUATION_PORT, RENDEZVOUS_PORT, JobFile
from finetune_trainer.runtime.channel import AgentChannel

Variables = dict[str, str]

_DEFAULT_ENVIRONMENT = {
    "PYTHONUNBUFFERED": "1",
    "PYTHONWARNINGS": "ignore:`torch.distributed.:FutureWarning",  # DeepSpeed draws one with every collective
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_NO_ADVISORY_WARNINGS": "1",
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
}
_FIXED_ENVIRONMENT = {
    "PYTHONSAFEPATH": "1",
    "USE_HUB_KERNELS": "0",  # on a GPU transformers would fetch unpinned code, and fail where it cannot
}
_PORTS = {"training": RENDEZVOUS_PORT, "evaluation": EVALUATION_PORT}
# Each child gets a value of its own, by which its descendants are found even if they have left its session.
_FAMILY_VARIABLE = "FINETUNE_FAMILY"
_families: dict[int, str] = {}  # by the child's pid


def start(
    channel: AgentChannel, process: str, arguments: list[str], defaults: Variables, fixed: Variables
) -> psutil.Popen:
    """The job's own `env` outranks `defaults`, and not `fixed`."""
    environment = _DEFAULT_ENVIRONMENT | defaults | dict(os.environ) | channel.environment()
    family = uuid.uuid4().hex
    with channel.log(process).open("ab") as log:
        # In a session of its own, so that Ctrl-C reaches the agent alone. -P keeps a stray torch.py in the
        # manifest's folder from being imported.
        child = psutil.Popen(
            [sys.executable, "-P", *arguments],
            env=environment | _FIXED_ENVIRONMENT | fixed | {_FAMILY_VARIABLE: family},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    _families[child.pid] = family
    return child


def ranks_of(job: JobFile, node: int, program: str) -> dict[str, Variables]:
    """This pod's ranks, each with the variables that torch.distributed reads.

    torchrun would set the same, but only after it has imported torch itself, which takes seconds.
    """
    devices = job.spec.compute.devices_per_node
    address, port = (job.peers[0], _PORTS[program]) if job.peers else ("127.0.0.1", _free_port())
    shared = {"MASTER_ADDR": address, "MASTER_PORT": str(port), "GROUP_RANK": str(node)}
    shared |= {"WORLD_SIZE": str((len(job.peers) or 1) * devices), "LOCAL_WORLD_SIZE": str(devices)}
    return {
        f"rank-{rank}": shared | {"RANK": str(rank), "LOCAL_RANK": str(rank % devices)}
        for rank in range(node * devices, (node + 1) * devices)
    }


def kill(root: psutil.Process) -> None:
    """With all that it has started, even if it has ended and those have another parent now."""
    kill_descendants(root)
    with suppress(psutil.Error):
        root.kill()
    if family := _families.pop(root.pid, None):
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == root.pid or process.environ().get(_FAMILY_VARIABLE) == family:
                    process.kill()


def kill_descendants(root: psutil.Process) -> None:
    with suppress(psutil.Error):
        for process in root.children(recursive=True):
            with suppress(psutil.Error):
                process.kill()


def oom_kills() -> int:
    """How many processes the kernel has killed in this container for want of memory."""
    for path in ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"):
        with suppress(OSError):
            if match := re.search(r"^oom_kill (\d+)", Path(path).read_text(), re.MULTILINE):
                return int(match[1])
    return 0


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
