"""What the nodes that could take a job's pods say of their memory."""

import re
from dataclasses import dataclass

from finetune_api.base import Json
from finetune_api.plan import Hardware
from finetune_api.quantities import GIB, MIB, parse_quantity
from finetune_api.spec import JobSpec
from finetune_operator.planning.pod import bytes_for_each_process

_KARPENTER = "karpenter.k8s.aws/instance-gpu-memory"
_GKE = "cloud.google.com/gke-accelerator"
_GKE_GIB = {"nvidia-tesla-t4": 15, "nvidia-tesla-v100": 16, "nvidia-l4": 22, "nvidia-tesla-a100": 40}


@dataclass(frozen=True)
class Node:
    name: str
    labels: dict[str, str]
    allocatable: dict[str, str]


def hardware_of(spec: JobSpec, nodes: list[Node]) -> Hardware:
    """Nodes that differ, or of which one does not say, leave the device to be measured."""
    compute, resource = spec.compute, spec.compute.device_resource
    ours = [node for node in nodes if _is_selected(node, spec.pod_template.get("spec") or {})]
    if resource:
        ours = [node for node in ours if _amount(node, resource) >= compute.devices_per_node]
    node_bytes = round(max((_amount(node, "memory") for node in ours), default=0)) or None
    if resource is None:
        size = node_bytes and bytes_for_each_process(spec, node_bytes)
    else:
        sizes = [_device_bytes(node, resource) for node in ours]
        size = min(sizes) if sizes and min(sizes) >= 0.95 * max(sizes) else None
    return Hardware(device_bytes=size or None, source="nodes" if size else None, node_bytes=node_bytes)


def _amount(node: Node, resource: str) -> float:
    try:
        return parse_quantity(node.allocatable.get(resource, "0"))
    except (KeyError, ValueError):
        return 0


def _device_bytes(node: Node, resource: str) -> int:
    """NVIDIA's feature discovery labels each resource, MIG slices too, with its memory in MiB."""
    is_whole_gpu = resource == "nvidia.com/gpu"
    for label in (f"{resource}.memory", *[_KARPENTER] * is_whole_gpu):
        if re.fullmatch(r"[0-9]{1,7}", node.labels.get(label, "")):
            return int(node.labels[label]) * MIB
    model = node.labels.get(_GKE, "") if is_whole_gpu else resource
    if is_whole_gpu and "cloud.google.com/gke-gpu-partition-size" in node.labels:
        model = node.labels["cloud.google.com/gke-gpu-partition-size"]
    named = re.search(r"[-.]([0-9]{1,3})gb\b", model)
    return round(int(named[1]) * GIB * 0.98) if named else _GKE_GIB.get(model, 0) * GIB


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
