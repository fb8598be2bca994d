"""The network interface that the ranks use, for a pod that shares its node's network.

Gloo listens on the address of the host's name, which on a node is often loopback or none at all. NCCL takes every
interface that it finds, and a node has bridges and tunnels that lead to no other node.
"""

import socket
from contextlib import suppress

import psutil

from finetune_api.protocol.job_file import RENDEZVOUS_PORT


def interface_variables(peers: list[str]) -> dict[str, str]:
    """Nothing for a pod with a network of its own: it has its own name, and the libraries choose well there."""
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
