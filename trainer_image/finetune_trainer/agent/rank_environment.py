"""The variables that the ranks start with: threads, allocators and interfaces. The job's own `env` outranks them."""

import math
import socket
import sys
from contextlib import suppress

import psutil

from finetune_api.protocol.job_file import RENDEZVOUS_PORT, JobFile
from finetune_api.quantities import parse_quantity
from finetune_trainer.devices import support_of
from finetune_trainer.runtime.cores import usable_cores

_THREADS_BESIDE_A_DEVICE = 4


def rank_environment(job: JobFile) -> dict[str, str]:
    environment = {"OMP_NUM_THREADS": str(_threads(job))} | support_of(job.spec.compute.device).environment(job)
    if job.peers:
        environment |= _interface_variables(job.peers)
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


def _interface_variables(peers: list[str]) -> dict[str, str]:
    """Names the ranks' interface for a pod that shares its node's network. In any other, the libraries choose well.

    Gloo listens on the address of the host's name, which on a node is often loopback or none at all. NCCL takes every
    interface that it finds, and a node has bridges and tunnels that lead to no other node.
    """
    names = {peer.partition(".")[0] for peer in peers}
    if socket.gethostname().partition(".")[0] in names or not (interface := _interface_towards(peers)):
        return {}
    variables = {"GLOO_SOCKET_IFNAME": interface, "HCCL_SOCKET_IFNAME": interface}
    if not any(name.startswith("ib") for name in _interfaces_by_address().values()):  # NCCL prefers those, and rightly
        variables["NCCL_SOCKET_IFNAME"] = f"={interface}"  # without "=" it is a prefix, and eth1 would match eth10
    return variables


def _interface_towards(peers: list[str]) -> str | None:
    for peer in peers:
        with suppress(OSError):  # this pod's own name may not be in DNS yet
            family, kind, _, _, address = socket.getaddrinfo(peer, RENDEZVOUS_PORT, type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, kind) as probe:
                probe.connect(address)  # picks the route, and sends nothing
                return _interfaces_by_address().get(probe.getsockname()[0])
    return None


def _interfaces_by_address() -> dict[str, str]:
    """An address that is on two belongs to the first: kube-proxy copies addresses to an interface of its own."""
    interfaces: dict[str, str] = {}
    for name, addresses in psutil.net_if_addrs().items():
        for each in addresses:
            if each.family in (socket.AF_INET, socket.AF_INET6):
                interfaces.setdefault(each.address, name)
    return interfaces
