"""The network between a job's nodes, as far as what its pods ask for tells."""

import re
from dataclasses import dataclass

from finetune_api.spec import JobSpec
from finetune_operator.pod_templates import resource_claims_of, trainer_resources

_GIGABIT = 1e9 / 8
# In the names of device plugins' resources and of claims, and in the annotations of Multus and GKE.
_FAST_NETWORK = re.compile(
    r"rdma|roce|infiniband|mlnx|mellanox|sriov|hostdev|dranet|\b(efa|ib)\b|cni\.cncf\.io/networks|networking\.gke\.io"
)
_NO_FASTER_THAN_A_NODE = 1e11


@dataclass(frozen=True)
class Network:
    """Each rate is what a collective reaches between nodes, in bytes a second."""

    name: str
    likely: float
    slowest: float
    fastest: float


def network_of(spec: JobSpec) -> Network:
    template, devices = spec.pod_template, spec.compute.devices_per_node
    resources, claims = trainer_resources(template), [name for _, name in resource_claims_of(spec)]
    annotations = (template.get("metadata") or {}).get("annotations") or {}
    names = [*(resources.get("limits") or {}), *(resources.get("requests") or {}), *claims, *annotations]
    best = min(_NO_FASTER_THAN_A_NODE, 400 * _GIGABIT * devices)  # with an adapter for each device
    if any(_FAST_NETWORK.search(name) for name in names):
        return Network("RDMA", min(best, 200 * _GIGABIT * devices), 100 * _GIGABIT, best)
    # These may reach a fabric without naming it. Gaudi's cards have adapters of their own.
    if claims or (template.get("spec") or {}).get("hostNetwork") or not spec.compute.device.runs_cuda:
        return Network("an unknown network", 80 * _GIGABIT, 10 * _GIGABIT, best)
    return Network("TCP", 25 * _GIGABIT, 10 * _GIGABIT, 100 * _GIGABIT)
