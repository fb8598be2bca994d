"""The variables that the ranks start with: threads, allocators and interfaces. The job's own `env` outranks them."""

import math
import sys

from finetune_api.protocol.job_file import JobFile
from finetune_api.quantities import parse_quantity
from finetune_trainer.agent.interfaces import interface_variables
from finetune_trainer.devices import support_of
from finetune_trainer.runtime.cores import usable_cores

_THREADS_BESIDE_A_DEVICE = 4


def rank_environment(job: JobFile) -> dict[str, str]:
    environment = {"OMP_NUM_THREADS": str(_threads(job))} | support_of(job.spec.compute.device).environment(job)
    if job.peers:
        environment |= interface_variables(job.peers)
    elif sys.platform == "linux":
        environment["GLOO_SOCKET_IFNAME"] = "lo"
    return environment


def _threads(job: JobFile) -> int:
    compute, cores = job.spec.compute, usable_cores()
    if compute.cpu:
        cores = min(cores, math.ceil(parse_quantity(compute.cpu)))
    threads = max(1, cores // compute.devices_per_node)
    computes_here = compute.device.is_host or (job.plan and job.plan.offload != "none")
    return threads if computes_here else min(threads, _THREADS_BESIDE_A_DEVICE)
