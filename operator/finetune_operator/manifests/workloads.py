"""The objects of a workload, in the order in which they are created."""

import json

from finetune_api import job_file
from finetune_api.base import Json
from finetune_api.job_file import JobFile
from finetune_operator.manifests.blueprint import Blueprint
from finetune_operator.manifests.pods import attempt_pod, cpu_pod


def workload_objects(blueprint: Blueprint) -> list[Json]:
    if blueprint.workload.role != "train":
        return [_config_map(blueprint), _batch_job(blueprint)]
    return [_config_map(blueprint), _service(blueprint), _stateful_set(blueprint)]


def config_files(job: JobFile, deepspeed: Json | None) -> dict[str, str]:
    files = {
        job_file.JOB_FILE: json.dumps(job.to_json(), indent=2),
        job_file.STALL_FILE: str(job.spec.stall_seconds),
    }
    if deepspeed:
        files[job_file.DEEPSPEED_FILE] = json.dumps(deepspeed, indent=2)
    return files


def _config_map(blueprint: Blueprint) -> Json:
    name, size = blueprint.workload.name, blueprint.workload.size
    job = JobFile(
        name=blueprint.job.name,
        run_name=blueprint.run_name,
        holder=blueprint.holder,
        spec=blueprint.job.spec,
        results=blueprint.results,
        plan=blueprint.plan,
        peers=[f"{name}-{index}.{name}" for index in range(size)] if size > 1 else [],
    )
    data = config_files(job, blueprint.deepspeed)
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": blueprint.metadata, "data": data}


def _batch_job(blueprint: Blueprint) -> Json:
    spec = {"backoffLimit": 0, "template": cpu_pod(blueprint)}  # only the operator retries
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": blueprint.metadata, "spec": spec}


def _service(blueprint: Blueprint) -> Json:
    spec = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": blueprint.selector,
        "ports": [{"name": "agent", "port": job_file.AGENT_PORT}],
    }
    return {"apiVersion": "v1", "kind": "Service", "metadata": blueprint.metadata, "spec": spec}


def _stateful_set(blueprint: Blueprint) -> Json:
    spec = {
        "replicas": blueprint.workload.size,
        "serviceName": blueprint.workload.name,
        "podManagementPolicy": "Parallel",
        "updateStrategy": {"type": "OnDelete"},
        "selector": {"matchLabels": blueprint.selector},
        "template": attempt_pod(blueprint),
    }
    return {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": blueprint.metadata, "spec": spec}
