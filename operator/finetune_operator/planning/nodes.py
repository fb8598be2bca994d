"""The nodes that could take a job's pods today, and what their labels hint of their memory."""

import re
from dataclasses import dataclass

from finetune_api.base import Json
from finetune_api.catalog.cards import Card, card_named
from finetune_api.quantities import GIB, MIB, parse_quantity
from finetune_api.spec import JobSpec
from finetune_api.status.plan import Hardware
from finetune_operator.planning.pod import bytes_for_each_process

LARGEST_DEVICE_BYTES = 288 * GIB
HOST_LABEL = "kubernetes.io/hostname"
ZONE_LABEL = "topology.kubernetes.io/zone"
_SHARED = ".shared"  # ends a shared card's resource, but not its labels
_KARPENTER = "karpenter.k8s.aws/instance-gpu-memory"
_GKE = "cloud.google.com/gke-accelerator"
_CARD_LABELS = ("nvidia.com/gpu.product", _GKE, "karpenter.k8s.aws/instance-gpu-name")
_GKE_GIB = {"nvidia-tesla-t4": 15, "nvidia-tesla-v100": 16, "nvidia-l4": 22, "nvidia-tesla-a100": 40}


@dataclass(frozen=True)
class Node:
    """A Kubernetes node, with only what decides whether a job's pods fit on it."""

    name: str
    labels: dict[str, str]
    allocatable: dict[str, str]
    taints: tuple[Json, ...] = ()


def read_node(body: Json) -> Node:
    metadata, taints = body["metadata"], body.get("spec", {}).get("taints") or []
    return Node(metadata["name"], metadata.get("labels", {}), body["status"].get("allocatable", {}), tuple(taints))


def nodes_for(spec: JobSpec, nodes: list[Node]) -> list[Node]:
    """The nodes that could take the job's pods. None are known for a queue, whose flavors choose, or a DeviceClass."""
    compute, resource, pod = spec.compute, spec.compute.device_resource, spec.pod_template.get("spec") or {}
    if compute.queue or compute.device_class:
        return []
    tolerations = [*(pod.get("tolerations") or []), *device_tolerations(spec)]
    ours = [node for node in nodes if _is_selected(node, pod) and _admits(node, tolerations)]
    return [node for node in ours if not resource or amount(node, resource) >= compute.devices_per_node]


def device_tolerations(spec: JobSpec) -> list[Json]:
    """A node with MIG slices is still tainted with the whole device's name."""
    resources = {spec.compute.device_resource, spec.compute.device.resource_name}
    return [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in sorted(filter(None, resources))]


def _admits(node: Node, tolerations: list[Json]) -> bool:
    """Whether no taint keeps a pod off the node, other than Kubernetes' own for passing states."""
    lasting = (taint for taint in node.taints if not taint["key"].startswith("node.kubernetes.io/"))
    strict = (taint for taint in lasting if taint["effect"] != "PreferNoSchedule")
    return all(any(_tolerates(each, taint) for each in tolerations) for taint in strict)


def hardware_of(spec: JobSpec, nodes: list[Node]) -> Hardware:
    """Nodes that differ, or of which one does not say, leave the device to be measured."""
    resource, ours = spec.compute.device_resource, nodes_for(spec, nodes)
    node_bytes = round(max((amount(node, "memory") for node in ours), default=0)) or None
    if resource is None:
        size = node_bytes and bytes_for_each_process(spec, node_bytes)
    else:
        sizes = [device_bytes(node, resource) // pods_per_card(node, resource) for node in ours]
        size = min(sizes) if sizes and min(sizes) >= 0.95 * max(sizes) else None
    is_shared = bool(size and resource and any(pods_per_card(node, resource) > 1 for node in ours))
    cards = {_card_in(node.labels) for node in ours if resource}
    card = cards.pop() if len(cards) == 1 else None
    return Hardware(
        device_bytes=size or None,
        source="nodes" if size else None,
        node_bytes=node_bytes,
        card=card.name if card else None,
        shared=is_shared or None,
    )


def with_memory_from_spec(spec: JobSpec, hardware: Hardware) -> Hardware:
    compute = spec.compute
    if compute.device_memory:
        size = round(parse_quantity(compute.device_memory))
    elif compute.device.is_host and compute.memory:
        size = bytes_for_each_process(spec, parse_quantity(compute.memory))
    else:
        return hardware
    return Hardware(device_bytes=size, source="spec", node_bytes=hardware.node_bytes, card=hardware.card)


def _card_in(labels: Json) -> Card | None:
    return next(filter(None, (card_named(str(labels.get(key, ""))) for key in _CARD_LABELS)), None)


def selected_card(spec: JobSpec) -> Card | None:
    selector = (spec.pod_template.get("spec") or {}).get("nodeSelector")
    return _card_in(selector) if isinstance(selector, dict) else None


def assumed_device_bytes(spec: JobSpec) -> int:
    """A device's memory until a label or an attempt tells. A card that is sold as 80 GB reports 79 GiB."""
    card = selected_card(spec)
    return (card.gigabytes if card else 80) * GIB * 79 // 80


def pods_per_card(node: Node, resource: str) -> int:
    """Under MPS or time slicing, a node advertises each card several times, and labels it with its whole memory."""
    for label in (f"{resource.removesuffix(_SHARED)}.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu"):
        if re.fullmatch(r"[1-9][0-9]{0,3}", node.labels.get(label, "")):
            return int(node.labels[label])
    return 1


def amount(node: Node, resource: str) -> float:
    try:
        return parse_quantity(node.allocatable.get(resource, "0"))
    except (KeyError, ValueError):
        return 0


def device_bytes(node: Node, resource: str) -> int:
    """NVIDIA's feature discovery labels each resource, MIG slices too, with its memory in MiB. 0 if none says."""
    resource = resource.removesuffix(_SHARED)
    is_whole_gpu = resource == "nvidia.com/gpu"
    for label in (f"{resource}.memory", *[_KARPENTER] * is_whole_gpu):
        if re.fullmatch(r"[0-9]{1,7}", node.labels.get(label, "")):
            return int(node.labels[label]) * MIB
    model = node.labels.get(_GKE, "") if is_whole_gpu else resource
    if is_whole_gpu and "cloud.google.com/gke-gpu-partition-size" in node.labels:
        model = node.labels["cloud.google.com/gke-gpu-partition-size"]
    named = re.search(r"[-.]([0-9]{1,3})gb\b", model)
    return round(int(named[1]) * GIB * 0.98) if named else _GKE_GIB.get(model, 0) * GIB


def _tolerates(toleration: Json, taint: Json) -> bool:
    value_fits = toleration.get("operator") == "Exists" or (toleration.get("value") or "") == taint.get("value", "")
    key_fits = toleration.get("key") in (None, "", taint["key"])
    return key_fits and value_fits and toleration.get("effect") in (None, "", taint["effect"])


def _is_selected(node: Node, pod: Json) -> bool:
    try:
        required = pod.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
        terms = required["nodeSelectorTerms"] if required else [{}]
        return (
            pod.get("nodeName") in (None, node.name)
            and all(node.labels.get(key) == value for key, value in (pod.get("nodeSelector") or {}).items())
            and any(all(_matches(node, each) for each in term.get("matchExpressions", [])) for term in terms)
        )
    except (AttributeError, LookupError, TypeError, ValueError):  # the API server will name what is wrong with it
        return False


def _matches(node: Node, expression: Json) -> bool:
    value, values, operator = node.labels.get(expression["key"]), expression.get("values", []), expression["operator"]
    if operator in ("Gt", "Lt"):
        return value is not None and (int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0]))
    held = {"In": value in values, "NotIn": value not in values, "Exists": value is not None}
    return held.get(operator, value is None)
