"""An attempt as a JobSet of one indexed Job, whose completion index is each pod's rank."""

from finetune_api.base import Json
from finetune_api.protocol import labels
from finetune_operator.backends import Backend, PodGroup, quantities_as_text, rank_from_label

_REPLICATED_JOB = "t"  # short, since it is in the pods' names, which have 63 characters at most
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


class JobSet(Backend):
    kind, api_version, plural = "JobSet", "jobset.x-k8s.io/v1alpha2", "jobsets"
    final_conditions = ("Completed", "Failed")
    environment = (rank_from_label(_COMPLETION_INDEX),)
    controller = "the JobSet controller"
    queue_integration = "jobset.x-k8s.io/jobset"

    def objects(self, group: PodGroup) -> list[Json]:
        template = quantities_as_text(group.template)
        template["spec"]["restartPolicy"] = "Never"
        job = {
            "completionMode": "Indexed",
            "parallelism": group.size,
            "completions": group.size,
            # No pod is replaced, and its failure deletes no other: each saves what it can, and stays to be read.
            "backoffLimitPerIndex": 0,
            "podReplacementPolicy": "Failed",
            "template": template,
        }
        replicated = {"metadata": {"annotations": group.gang_annotations}, "spec": job}
        spec = {
            "suspend": group.compute.queue is not None,  # or it would pass its queue by where Kueue does not manage it
            "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True},
            "replicatedJobs": [{"name": _REPLICATED_JOB, "replicas": 1, "template": replicated}],
        }
        return [{"apiVersion": self.api_version, "kind": self.kind, "metadata": group.runner_metadata, "spec": spec}]

    def inner_job(self, name: str) -> str:
        return f"{name}-{_REPLICATED_JOB}-0"

    def host_names(self, name: str, size: int) -> list[str]:
        """The controller makes a headless Service of the JobSet's name."""
        return [f"{self.inner_job(name)}-{index}.{name}" for index in range(size)]

    def rank_of(self, pod_labels: dict[str, str]) -> int | None:
        return labels.number_in(pod_labels[_COMPLETION_INDEX], 0) if _COMPLETION_INDEX in pod_labels else None

    def pod_template(self, runner: Json) -> Json:
        template: Json = runner["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]
        return template


BACKEND = JobSet()
