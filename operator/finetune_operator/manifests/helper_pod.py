"""The short-lived pod through which a command reaches a job's output. It is one object, so nothing is left behind."""

import json
from dataclasses import dataclass, replace

from finetune_api import GROUP
from finetune_api.base import Json
from finetune_api.protocol import job_file, labels
from finetune_api.protocol.job_file import Holder, JobFile
from finetune_api.spec import JobSpec
from finetune_api.spec.uris import parse_uri
from finetune_api.status.job import Workload
from finetune_operator.job import Job
from finetune_operator.manifests.blueprint import Blueprint
from finetune_operator.manifests.pods import cpu_pod
from finetune_operator.settings import Settings

_LIFE_SECONDS = 900  # ends it even if the command was killed
_OF_THE_DEVICE = ("accelerator", "resourceName")  # of compute: they name the taint of a node that holds the claim
_RESOURCES = {"requests": {"cpu": "50m", "memory": "256Mi"}, "limits": {"memory": "2Gi"}}


@dataclass(frozen=True)
class Errand:
    role: str  # the command's name
    module: str
    request: Json
    run_name: str | None = None  # unless set, the job's own run
    writes: bool = False


def helper_pod(job: Job, settings: Settings, errand: Errand, *, name: str, image: str, near_devices: bool) -> Json:
    """As the publish pod, with the job's identity, volumes and environment, less what only its inputs need."""
    assert job.status.run
    output, _, run_name = job.status.run.uri.rpartition("/")
    blueprint = Blueprint(
        job=replace(job, parsed_spec=_for_reading(job.spec, f"{output}/")),
        workload=Workload(role="publish", name=name, size=1, image=image, created_at=0),
        run_name=errand.run_name or run_name,
        holder=Holder(owner=errand.role, attempt=0),
        settings=settings,
        near_devices=near_devices,
    )
    template = cpu_pod(blueprint)
    pod, metadata = template["spec"], template["metadata"] | blueprint.metadata
    # With a workload's label, the operator would remove it as a leftover.
    kept = {key: value for key, value in template["metadata"]["labels"].items() if key != labels.WORKLOAD}
    metadata["labels"] = kept | {labels.ROLE: errand.role, "app.kubernetes.io/managed-by": "finetune-command"}
    pod |= {"activeDeadlineSeconds": _LIFE_SECONDS, "terminationGracePeriodSeconds": 1}

    container = next(each for each in pod["containers"] if each["name"] == labels.CONTAINER)
    container.pop("args", None)
    container["command"] = ["python", "-m", errand.module, json.dumps(errand.request)]
    container |= {"image": image, "resources": _RESOURCES}
    claims = {volume["name"] for volume in pod["volumes"] if "persistentVolumeClaim" in volume}
    for mount in container["volumeMounts"]:
        if mount["name"] in claims and not errand.writes:
            mount["readOnly"] = True
    _carry_files_in_annotations(blueprint, metadata, pod)
    if near_devices:
        _prefer_the_jobs_node(job, pod)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod}


def _for_reading(spec: JobSpec, output: str) -> JobSpec:
    """The model's claim or the Hub's token may be long gone, and would keep the pod from starting."""
    written = spec.as_written()
    needed = store.secret if (store := parse_uri(output).store) else None
    kept: Json = {key: written[key] for key in ("env", "envFrom", "podTemplate", "cpuPodTemplate") if key in written}
    kept["secrets"] = {key: value for key, value in written.get("secrets", {}).items() if key == needed}
    kept["compute"] = {key: value for key, value in written.get("compute", {}).items() if key in _OF_THE_DEVICE}
    return JobSpec.model_validate(kept | {"model": {"uri": "/"}, "dataset": {"uri": "/"}, "output": {"uri": output}})


def _carry_files_in_annotations(blueprint: Blueprint, metadata: Json, pod: Json) -> None:
    job = JobFile(name=blueprint.job.name, run_name=blueprint.run_name, holder=blueprint.holder, spec=blueprint.spec)
    files = {job_file.JOB_FILE: json.dumps(job.to_json())}
    if blueprint.settings.ca_bundle:
        files[job_file.CA_FILE] = blueprint.settings.ca_bundle
    metadata["annotations"] |= {f"{GROUP}/{name}": text for name, text in files.items()}
    items = [{"path": name, "fieldRef": {"fieldPath": f"metadata.annotations['{GROUP}/{name}']"}} for name in files]
    for volume in pod["volumes"]:
        if volume.get("configMap", {}).get("name") == blueprint.workload.name:
            del volume["configMap"]
            volume["downwardAPI"] = {"items": items}


def _prefer_the_jobs_node(job: Job, pod: Json) -> None:
    """A ReadWriteOnce claim that is in use can be mounted on that node alone."""
    beside = {"labelSelector": {"matchLabels": {labels.JOB: job.name}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = pod.setdefault("affinity", {}).setdefault("podAffinity", {})
    preferred = affinity.setdefault("preferredDuringSchedulingIgnoredDuringExecution", [])
    preferred.append({"weight": 100, "podAffinityTerm": beside})
