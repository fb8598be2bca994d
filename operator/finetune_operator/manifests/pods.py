"""The pod templates of an attempt, and of prepare and publish."""

import copy
from typing import Literal

from finetune_api.base import Json
from finetune_api.protocol import job_file, labels
from finetune_api.quantities import GIB, format_bytes
from finetune_api.spec.exports import GGUF
from finetune_operator.manifests.blueprint import Blueprint
from finetune_operator.manifests.devices import claim_devices, device_requests, stay_near_devices
from finetune_operator.manifests.environment import environment, environment_sources, mark_secrets
from finetune_operator.manifests.volumes import add_volumes
from finetune_operator.planning.nodes import HOST_LABEL, device_tolerations
from finetune_operator.strategic_merge import strategic_merge

_AGENT = ["python", "-m", "finetune_trainer.agent"]
_CPU_POD_MEMORY_LIMIT = 4 * GIB
_LOST_NODE_SECONDS = 30  # Kubernetes would wait 300, with every other device idle
_PLACEMENT = ("nodeName", "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints")
_FOR_DEVICES_ALONE = ("runtimeClassName", "resourceClaims", "resources", "schedulerName", "schedulingGates")


def attempt_pod(blueprint: Blueprint) -> Json:
    plan, compute = blueprint.plan, blueprint.spec.compute
    assert plan
    template = _base(blueprint)
    template["metadata"]["annotations"] |= {
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "karpenter.sh/do-not-disrupt": "true",
    }
    template["spec"]["terminationGracePeriodSeconds"] = plan.grace_seconds
    if compute.nodes > 1:
        prefer_hosts(template["spec"], "podAntiAffinity", blueprint.selector)
    _trainer(template)["ports"] = [{"name": "agent", "containerPort": job_file.AGENT_PORT}]
    _trainer(template)["resources"] = _explicit_resources(blueprint)

    template = strategic_merge(template, blueprint.spec.pod_template)
    # Loading and saving pass through memory in ways that no estimate follows, so the limit leaves room.
    _default_resource(
        template, "memory", format_bytes(plan.host_memory_bytes), format_bytes(2 * plan.host_memory_bytes)
    )
    _default_resource(template, "cpu", str(plan.cpu or compute.devices_per_node))
    # Only at need: few queues have a quota for disk, and an autoscaler may take a group of no nodes to have none.
    if blueprint.ledger.lacked_disk and compute.queue is None:
        _default_resource(template, "ephemeral-storage", format_bytes(plan.scratch_bytes))
    return _finish(blueprint, template, tolerate_devices=True)


def cpu_pod(blueprint: Blueprint) -> Json:
    inherited = copy.deepcopy(blueprint.spec.pod_template)
    pod = inherited.get("spec", {})
    takes_devices = blueprint.workload.takes_devices
    for field in _FOR_DEVICES_ALONE if blueprint.near_devices else _FOR_DEVICES_ALONE + _PLACEMENT:
        if not (takes_devices and field == "resourceClaims"):
            pod.pop(field, None)
    for field in pod.keys() & {"containers", "initContainers"}:
        pod[field] = [
            each for each in pod[field] or [] if each.get("name") == labels.CONTAINER or not _needs_a_device(each)
        ]
    for container in pod.get("containers", []):
        if container.get("name") == labels.CONTAINER:
            claims = (container.pop("resources", None) or {}).get("claims")
            if takes_devices:
                container["resources"] = {"claims": claims}

    template = strategic_merge(strategic_merge(_base(blueprint), inherited), blueprint.spec.cpu_pod_template)
    factor, more = 2**blueprint.ledger.prepare_ooms, blueprint.publishing_bytes
    request, limit = _CPU_POD_MEMORY_LIMIT * factor // 4 + more, (_CPU_POD_MEMORY_LIMIT + more) * factor
    _default_resource(template, "memory", format_bytes(request), format_bytes(limit))
    is_exporting = blueprint.workload.traits.follows_training and blueprint.spec.exports(GGUF)
    _default_resource(template, "cpu", "1" if is_exporting else "250m")
    if takes_devices:
        _trainer(template)["resources"]["limits"] |= device_requests(blueprint)
    if blueprint.workload.device_nodes:
        stay_near_devices(template["spec"], blueprint.workload.device_nodes)
    # The node's port is left to the attempts, which cannot do without it.
    if template["spec"].get("hostNetwork") and _trainer(template).get("command") == [*_AGENT, blueprint.workload.role]:
        _trainer(template)["command"] += ["--port", "0"]
    return _finish(blueprint, template, tolerate_devices=blueprint.near_devices)


def prefer_hosts(pod: Json, affinity: Literal["podAffinity", "podAntiAffinity"], others: dict[str, str]) -> None:
    """Prefers the nodes that have a pod with those labels, or else the nodes that have none."""
    term = {"labelSelector": {"matchLabels": others}, "topologyKey": HOST_LABEL}
    rules = pod.setdefault("affinity", {}).setdefault(affinity, {})
    preferred = rules.setdefault("preferredDuringSchedulingIgnoredDuringExecution", [])
    preferred.append({"weight": 100, "podAffinityTerm": term})


def _needs_a_device(container: Json) -> bool:
    resources = container.get("resources") or {}
    return bool(resources.get("claims")) or any("/" in name for name in resources.get("limits") or {})


def _base(blueprint: Blueprint) -> Json:
    container: Json = {
        "name": labels.CONTAINER,
        "image": blueprint.workload.image,
        "command": [*_AGENT, blueprint.workload.role],
        "env": environment(blueprint),
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    if sources := environment_sources(blueprint):
        container["envFrom"] = sources
    security: Json = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    if blueprint.settings.fs_group is not None:
        security |= {"fsGroup": blueprint.settings.fs_group, "fsGroupChangePolicy": "OnRootMismatch"}
    return {
        "metadata": {"annotations": {"kubectl.kubernetes.io/default-container": labels.CONTAINER}},
        "spec": {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": security,
            "containers": [container],
        },
    }


def _explicit_resources(blueprint: Blueprint) -> Json:
    compute = blueprint.spec.compute
    fixed = device_requests(blueprint)
    if compute.memory:
        fixed["memory"] = str(compute.memory)
    requested = {"cpu": compute.cpu, "ephemeral-storage": compute.scratch}
    return {"requests": fixed | {name: str(value) for name, value in requested.items() if value}, "limits": fixed}


def _default_resource(template: Json, name: str, request: str, limit: str | None = None) -> None:
    """Sets neither if the user set one, since ours might be on the wrong side of theirs."""
    resources = _trainer(template).setdefault("resources", {})
    requests, limits = resources.setdefault("requests", {}), resources.setdefault("limits", {})
    if name not in requests and name not in limits:
        requests[name] = request
        if limit:
            limits[name] = limit


def _finish(blueprint: Blueprint, template: Json, *, tolerate_devices: bool) -> Json:
    """Adds what no template may take away."""
    compute, pod = blueprint.spec.compute, template["spec"]
    template["metadata"].setdefault("labels", {}).update(blueprint.labels)
    template["metadata"].setdefault("annotations", {}).update(
        {
            labels.DEVICES: str(compute.devices_per_node if blueprint.workload.holds_devices else 0),
            labels.GROUP_SIZE: str(blueprint.workload.size),
        }
    )
    needed: list[Json] = [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": _LOST_NODE_SECONDS}
        for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    ]
    if tolerate_devices:
        needed += device_tolerations(blueprint.spec)
    tolerations = pod.setdefault("tolerations", [])
    tolerations += [ours for ours in needed if all(theirs.get("key") != ours["key"] for theirs in tolerations)]
    if pod.get("hostNetwork"):  # or it would ask the node's resolver, which knows no pod and no Service
        pod.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    if blueprint.workload.holds_devices:
        claim_devices(blueprint, pod, _trainer(template))
    add_volumes(blueprint, pod, _trainer(template))
    mark_secrets(_trainer(template))
    return template


def _trainer(template: Json) -> Json:
    container: Json = next(each for each in template["spec"]["containers"] if each.get("name") == labels.CONTAINER)
    return container
