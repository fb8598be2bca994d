"""How a new workload comes by its devices, and how prepare binds a claim where the devices are."""

import re
from dataclasses import dataclass, field

from finetune_api.catalog.traits import ROLES, Role
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_operator.lifecycle.observation import Surroundings
from finetune_operator.planning.nodes import HOST_LABEL, ZONE_LABEL, nodes_for
from finetune_operator.pod_templates import claims_of, resource_claims_of

_MOST_HOSTS = 64
# DeviceClasses that go with accelerators and hold none: NVLink domains, network cards, cores and memory.
_NO_ACCELERATOR = re.compile(r"compute-domain|rdma|sriov|dranet|netdev|network|\b(net|nic|efa|cpu|memory)\b")


@dataclass
class Placement:
    """The fields of a new Workload that say where it runs, and whether it asks for devices."""

    device_nodes: dict[str, list[str]] = field(default_factory=dict)
    takes_devices: bool = False
    claims_no_accelerator: bool = False


def placement_of(role: Role, spec: JobSpec, around: Surroundings) -> Placement:
    compute = spec.compute
    if compute.device.is_host:
        return Placement()
    placement = (
        _near_devices(spec, around) if ROLES[role].reads_sources and _binds_a_claim(spec, around) else Placement()
    )
    if (ROLES[role].trains or placement.takes_devices) and compute.device_resource and not compute.resource_name:
        classes = _claimed_classes(spec, around)
        placement.claims_no_accelerator = bool(classes) and all(map(_NO_ACCELERATOR.search, classes))
    return placement


def _binds_a_claim(spec: JobSpec, around: Surroundings) -> bool:
    """A WaitForFirstConsumer claim gets its disk in the zone of its first pod, and the attempts must follow it."""
    claims = (around.claims[name] for name in claims_of(spec, "train"))
    return any(claim.waits_for_a_pod and not claim.shared for claim in claims)


def _near_devices(spec: JobSpec, around: Surroundings) -> Placement:
    nodes = nodes_for(spec, around.nodes)
    hosts = sorted({node.labels.get(HOST_LABEL, node.name) for node in nodes})[:_MOST_HOSTS]
    if nodes and all(ZONE_LABEL in node.labels for node in nodes):
        return Placement({ZONE_LABEL: sorted({node.labels[ZONE_LABEL] for node in nodes}), HOST_LABEL: hosts})
    if (spec.cpu_pod_template.get("spec") or {}).keys() & {"nodeName", "nodeSelector", "affinity"}:
        return Placement()  # the user has placed it, perhaps off those nodes
    # With no such node today, only the scheduler, an autoscaler or a queue can tell where they will be.
    return Placement({HOST_LABEL: hosts}) if nodes else Placement(takes_devices=True)


def _claimed_classes(spec: JobSpec, around: Surroundings) -> list[str]:
    classes = []
    for kind, name in resource_claims_of(spec):
        if (kind, name) not in around.device_classes:
            message = f"podTemplate names the {kind} {name}, which is not in this namespace. Create it."
            raise JobError(Reason.CLAIM_MISSING, message)
        classes += around.device_classes[kind, name]
    return classes
