"""The kinds of object that run pods: each one's objects, its hosts, its ranks, and how to read its state.

A new one is a module here, a line in finetune_api.catalog.traits.BACKENDS, and its rights in the chart's rbac.yaml.
These modules import only finetune_api.
"""

import importlib
from dataclasses import dataclass
from functools import cache
from typing import Any

from finetune_api.base import Json
from finetune_api.catalog.traits import BACKENDS, DEFAULT_BACKEND
from finetune_api.protocol import job_file, labels
from finetune_api.spec.compute import Compute
from finetune_api.status.job import Workload


@dataclass(frozen=True)
class PodGroup:
    """The pods that a back end is asked to run."""

    size: int
    template: Json
    selector: dict[str, str]
    metadata: Json  # of each object beside the runner
    runner_metadata: Json
    compute: Compute

    @property
    def gang_annotations(self) -> dict[str, str]:
        """For the pods' owner. Without them, Volcano and KAI place each pod by itself, and half a job holds devices."""
        least = min(self.size, self.compute.min_nodes or self.size)
        return dict.fromkeys(("scheduling.volcano.sh/group-min-member", "kai.scheduler/min-member"), str(least))


class Backend:
    """A module of this package offers one as BACKEND. Its runner is the object that owns the pods."""

    kind: str
    api_version: str
    plural: str
    companions: dict[str, tuple[str, str]] = {}  # its other kinds of object, each with its API version and plural
    final_conditions: tuple[str, ...] = ("Complete", "Succeeded", "Failed")  # after which it makes no more pods
    container = labels.CONTAINER  # what it calls the trainer's
    environment: tuple[Json, ...] = ()  # what the agent needs in order to know its pod's rank
    refusal_event = "FailedCreate"  # the reason of the runner's Event when a pod is refused
    controller: str | None = None  # what must be installed, unless Kubernetes has it
    queue_gates_pods = False  # Kueue holds back its pods, rather than suspend the runner
    queue_integration: str | None = None  # its name in Kueue's settings, if it waits suspended until Kueue takes it up
    is_queued_by_default = True  # Kueue has that integration on
    waiting_container: str | None = None  # an init container of the controller's, which waits for the first pod
    waiting_container_cure = ""  # for a cluster that refuses that container

    def objects(self, group: PodGroup) -> list[Json]:
        """The objects that run the group, in the order in which they are created, with the runner last."""
        raise NotImplementedError

    def pod_names(self, name: str, size: int) -> list[str] | None:
        """The pods' names by rank, or None if they are random."""
        return None

    def inner_job(self, name: str) -> str | None:
        """The name of the Job that makes the pods for the runner, and so has the Event when one is refused."""
        return None

    def host_names(self, name: str, size: int) -> list[str]:
        """The names at which the pods reach each other, by rank."""
        return []

    def rank_of(self, pod_labels: dict[str, str]) -> int | None:
        """A pod's rank, or None for a pod that this back end did not make."""
        return None

    def is_suspended(self, runner: Json) -> bool:
        return bool(runner.get("spec", {}).get("suspend"))

    def pod_template(self, runner: Json) -> Json:
        template: Json = runner["spec"]["template"]
        return template


def rank_from_label(label: str) -> Json:
    return {
        "name": job_file.NODE_RANK_VARIABLE,
        "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{label}']"}},
    }


def quantities_as_text(value: Any) -> Any:
    """A copy of a pod's template for a custom resource, whose schema takes a quantity such as 0.5 only as text."""
    if isinstance(value, list):
        return [quantities_as_text(item) for item in value]
    if isinstance(value, dict):
        return {key: quantities_as_text(item) for key, item in value.items()}
    return str(value) if isinstance(value, float) else value


@cache
def runners() -> dict[str, Backend]:
    """By kind: the back ends of attempts, and the batch Job that runs every other role."""
    modules = (importlib.import_module(f"{__name__}.{name}") for name in (*BACKENDS.values(), "batch_job"))
    return {module.BACKEND.kind: module.BACKEND for module in modules}


def backend_resources() -> dict[str, tuple[str, str]]:
    """Every kind that a back end creates, with its API version and its plural."""
    each_ones = ({each.kind: (each.api_version, each.plural)} | each.companions for each in runners().values())
    return {kind: resource for resources in each_ones for kind, resource in resources.items()}


def backend_of(workload: Workload) -> Backend:
    return runners()[(workload.backend or DEFAULT_BACKEND) if workload.traits.trains else "Job"]


def identify_pod(pod_labels: dict[str, str]) -> tuple[str, int]:
    """The name of a pod's trainer container, and the pod's rank."""
    for backend in runners().values():
        if (rank := backend.rank_of(pod_labels)) is not None:
            return backend.container, rank
    return labels.CONTAINER, 0
