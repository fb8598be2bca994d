"""The pod templates of an attempt, and of prepare and publish."""

import copy

from finetune_api import job_file, labels
from finetune_api.accelerators import ACCELERATORS
from finetune_api.base import Json
from finetune_api.quantities import GIB, format_bytes
from finetune_operator.manifests.blueprint import Blueprint
from finetune_operator.manifests.environment import environment, environment_sources, mark_secrets
from finetune_operator.manifests.volumes import add_volumes
from finetune_operator.merge import strategic_merge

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
        apart = {"labelSelector": {"matchLabels": blueprint.selector}, "topologyKey": "kubernetes.io/hostname"}
        preferred = [{"weight": 100, "podAffinityTerm": apart}]
        template["spec"]["affinity"] = {
            "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}
        }
    _trainer(template)["ports"] = [{"name": "agent", "containerPort": job_file.AGENT_PORT}]
    _trainer(template)["resources"] = _explicit_resources(blueprint)

    template = strategic_merge(template, blueprint.spec.pod_template)
    # Loading and saving pass through memory in ways that no estimate follows, so the limit leaves room.
    _default_resource(
        template, "memory", format_bytes(plan.host_memory_bytes), format_bytes(2 * plan.host_memory_bytes)
    )
    _default_resource(template, "cpu", str(plan.cpu or compute.devices_per_node))
    if compute.queue is None:  # Kueue admits nothing that asks for a resource with no quota, and few give disk one
        _default_resource(template, "ephemeral-storage", format_bytes(plan.scratch_bytes))
    return _finish(blueprint, template, tolerate_devices=True)


def cpu_pod(blueprint: Blueprint) -> Json:
    inherited = copy.deepcopy(blueprint.spec.pod_template)
    pod = inherited.get("spec", {})
    for field in _FOR_DEVICES_ALONE if blueprint.near_devices else _FOR_DEVICES_ALONE + _PLACEMENT:
        pod.pop(field, None)
    for field in pod.keys() & {"containers", "initContainers"}:
        pod[field] = [
            each for each in pod[field] or [] if each.get("name") == labels.CONTAINER or not _needs_a_device(each)
        ]
    for container in pod.get("containers", []):
        if container.get("name") == labels.CONTAINER:
            container.pop("resources", None)

    template = strategic_merge(strategic_merge(_base(blueprint), inherited), blueprint.spec.cpu_pod_template)
    limit = _CPU_POD_MEMORY_LIMIT * 2**blueprint.prepare_ooms
    _default_resource(template, "memory", format_bytes(limit // 4), format_bytes(limit))
    _default_resource(template, "cpu", "250m")
    template["spec"]["restartPolicy"] = "Never"
    return _finish(blueprint, template, tolerate_devices=blueprint.near_devices)


def _needs_a_device(container: Json) -> bool:
    resources = container.get("resources") or {}
    return bool(resources.get("claims")) or any("/" in name for name in resources.get("limits") or {})


def _base(blueprint: Blueprint) -> Json:
    container: Json = {
        "name": labels.CONTAINER,
        "image": blueprint.workload.image,
        "command": ["python", "-m", "finetune_trainer.agent", blueprint.workload.role],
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
    fixed = {}
    if compute.device_resource:
        fixed[compute.device_resource] = str(compute.devices_per_node)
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
            labels.DEVICES: str(compute.devices_per_node if blueprint.workload.role == "train" else 0),
            labels.GROUP_SIZE: str(blueprint.workload.size),
        }
    )
    needed: list[Json] = [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": _LOST_NODE_SECONDS}
        for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    ]
    if tolerate_devices:
        # A node with MIG slices is still tainted with the whole device's name.
        resources = {compute.device_resource, ACCELERATORS[compute.accelerator].resource_name}
        needed += [
            {"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in sorted(filter(None, resources))
        ]
    tolerations = pod.setdefault("tolerations", [])
    tolerations += [ours for ours in needed if all(theirs.get("key") != ours["key"] for theirs in tolerations)]
    add_volumes(blueprint, pod, _trainer(template))
    mark_secrets(_trainer(template))
    return template


def _trainer(template: Json) -> Json:
    container: Json = next(each for each in template["spec"]["containers"] if each.get("name") == labels.CONTAINER)
    return container
