"""An attempt as a PyTorchJob of Kubeflow's training operator, v1."""

import copy
from typing import Any

from finetune_api import job_file, labels
from finetune_api.base import Json
from finetune_operator.manifests.blueprint import Blueprint
from finetune_operator.manifests.pods import attempt_pod


def pytorch_job(blueprint: Blueprint) -> Json:
    compute, workers = blueprint.spec.compute, blueprint.workload.size - 1
    template = _pod(blueprint)
    # It would restart one pod, which a process group cannot take back. So pods end, and stay to be read.
    replicas = {"Master": {"replicas": 1, "restartPolicy": "Never", "template": template}}
    if workers:
        replicas["Worker"] = {"replicas": workers, "restartPolicy": "Never", "template": _for_a_worker(template)}
    spec = {
        "nprocPerNode": str(compute.devices_per_node),
        # Suspended from the start, or it would pass its queue by where Kueue does not manage PyTorchJobs.
        "runPolicy": {"cleanPodPolicy": "None", "suspend": compute.queue is not None},
        "pytorchReplicaSpecs": replicas,
    }
    return {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": blueprint.runner_metadata, "spec": spec}


def host_names(name: str, size: int) -> list[str]:
    """By rank. The training operator gives each pod a Service of the pod's name."""
    return [f"{name}-master-0", *(f"{name}-worker-{index}" for index in range(size - 1))]


def _pod(blueprint: Blueprint) -> Json:
    template: Json = _translated(attempt_pod(blueprint))
    template["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"] = labels.PYTORCH_CONTAINER
    template["spec"].pop("restartPolicy", None)
    trainer = next(each for each in template["spec"]["containers"] if each["name"] == labels.CONTAINER)
    trainer["name"] = labels.PYTORCH_CONTAINER
    trainer.setdefault("ports", []).append({"name": "pytorchjob-port", "containerPort": job_file.RENDEZVOUS_PORT})
    return template


def _translated(value: Any) -> Any:
    """The downward API names a container, and this CRD takes a quantity such as 0.5 only as text."""
    if isinstance(value, float):
        return str(value)
    if isinstance(value, list):
        return [_translated(item) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {"containerName": labels.PYTORCH_CONTAINER} if value.get("containerName") == labels.CONTAINER else {}
    return {key: _translated(item) for key, item in value.items()} | renamed


def _for_a_worker(template: Json) -> Json:
    """Workers get an init container that runs as root unless the admin changes it, so the pod may not forbid that."""
    worker = copy.deepcopy(template)
    pod, security = worker["spec"], worker["spec"].get("securityContext", {})
    if "runAsUser" not in security and security.pop("runAsNonRoot", False):
        for container in pod["containers"] + pod.get("initContainers", []):
            container.setdefault("securityContext", {}).setdefault("runAsNonRoot", True)
    return worker
