"""An attempt as a PyTorchJob of Kubeflow's training operator, v1."""

import copy
from typing import Any

from finetune_api.base import Json
from finetune_api.protocol import job_file, labels
from finetune_operator.backends import Backend, PodGroup, quantities_as_text

_CONTAINER = "pytorch"
REPLICA_TYPE = "training.kubeflow.org/replica-type"
REPLICA_INDEX = "training.kubeflow.org/replica-index"


class PyTorchJob(Backend):
    kind, api_version, plural = "PyTorchJob", "kubeflow.org/v1", "pytorchjobs"
    container = _CONTAINER
    refusal_event = "FailedCreatePod"
    controller = "Kubeflow's training operator (v1)"
    queue_integration, is_queued_by_default = "kubeflow.org/pytorchjob", False
    waiting_container = "init-pytorch"
    waiting_container_cure = "Give the training operator a --pytorch-init-container-template-file that meets that rule."

    def objects(self, group: PodGroup) -> list[Json]:
        template, workers = _pod(group), group.size - 1
        # It would restart one pod, which a process group cannot take back. So pods end, and stay to be read.
        replicas = {"Master": {"replicas": 1, "restartPolicy": "Never", "template": template}}
        if workers:
            replicas["Worker"] = {"replicas": workers, "restartPolicy": "Never", "template": _for_a_worker(template)}
        spec = {
            "nprocPerNode": str(group.compute.devices_per_node),
            # Suspended from the start, or it would pass its queue by where Kueue does not manage PyTorchJobs.
            "runPolicy": {"cleanPodPolicy": "None", "suspend": group.compute.queue is not None},
            "pytorchReplicaSpecs": replicas,
        }
        return [{"apiVersion": self.api_version, "kind": self.kind, "metadata": group.runner_metadata, "spec": spec}]

    def pod_names(self, name: str, size: int) -> list[str]:
        return [f"{name}-master-0", *(f"{name}-worker-{index}" for index in range(size - 1))]

    def host_names(self, name: str, size: int) -> list[str]:
        """The training operator gives each pod a Service of the pod's name."""
        return self.pod_names(name, size)

    def rank_of(self, pod_labels: dict[str, str]) -> int | None:
        if pod_labels.get(REPLICA_TYPE) == "worker":  # they follow the master
            return 1 + labels.number_in(pod_labels.get(REPLICA_INDEX), 0)
        return 0 if REPLICA_TYPE in pod_labels else None

    def is_suspended(self, runner: Json) -> bool:
        return bool(runner.get("spec", {}).get("runPolicy", {}).get("suspend"))

    def pod_template(self, runner: Json) -> Json:
        template: Json = runner["spec"]["pytorchReplicaSpecs"]["Master"]["template"]
        return template


def _pod(group: PodGroup) -> Json:
    template: Json = _renamed(quantities_as_text(group.template))
    template["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"] = _CONTAINER
    template["spec"].pop("restartPolicy", None)
    trainer = next(each for each in template["spec"]["containers"] if each["name"] == labels.CONTAINER)
    trainer["name"] = _CONTAINER
    trainer.setdefault("ports", []).append({"name": "pytorchjob-port", "containerPort": job_file.RENDEZVOUS_PORT})
    return template


def _renamed(value: Any) -> Any:
    """The downward API names a container."""
    if isinstance(value, list):
        return [_renamed(item) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {"containerName": _CONTAINER} if value.get("containerName") == labels.CONTAINER else {}
    return {key: _renamed(item) for key, item in value.items()} | renamed


def _for_a_worker(template: Json) -> Json:
    """Workers get an init container that runs as root unless the admin changes it, so the pod may not forbid that."""
    worker = copy.deepcopy(template)
    pod, security = worker["spec"], worker["spec"].get("securityContext", {})
    if "runAsUser" not in security and security.pop("runAsNonRoot", False):
        for container in pod["containers"] + pod.get("initContainers", []):
            container.setdefault("securityContext", {}).setdefault("runAsNonRoot", True)
    return worker


BACKEND = PyTorchJob()
