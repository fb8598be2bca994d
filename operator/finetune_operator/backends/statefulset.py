"""An attempt as a StatefulSet, with a headless Service that gives its pods their names."""

from finetune_api.base import Json
from finetune_api.protocol import job_file, labels
from finetune_operator.backends import Backend, PodGroup, rank_from_label

_POD_INDEX = "apps.kubernetes.io/pod-index"


class StatefulSet(Backend):
    kind, api_version, plural = "StatefulSet", "apps/v1", "statefulsets"
    companions = {"Service": ("v1", "services")}
    environment = (rank_from_label(_POD_INDEX),)
    queue_gates_pods = True

    def objects(self, group: PodGroup) -> list[Json]:
        group.template["spec"]["restartPolicy"] = "Always"  # the only one that it takes
        spec = {
            "replicas": group.size,
            "serviceName": group.metadata["name"],
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
            "selector": {"matchLabels": group.selector},
            "template": group.template,
        }
        metadata = group.runner_metadata | {"annotations": group.gang_annotations}
        return [
            _service(group),
            {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata, "spec": spec},
        ]

    def pod_names(self, name: str, size: int) -> list[str]:
        return [f"{name}-{index}" for index in range(size)]

    def host_names(self, name: str, size: int) -> list[str]:
        return [f"{pod}.{name}" for pod in self.pod_names(name, size)]

    def rank_of(self, pod_labels: dict[str, str]) -> int | None:
        return labels.number_in(pod_labels[_POD_INDEX], 0) if _POD_INDEX in pod_labels else None


def _service(group: PodGroup) -> Json:
    spec = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": group.selector,
        "ports": [{"name": "agent", "port": job_file.AGENT_PORT}],
    }
    return {"apiVersion": "v1", "kind": "Service", "metadata": group.metadata, "spec": spec}


BACKEND = StatefulSet()
