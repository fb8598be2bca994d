"""The objects of a workload, in the order in which they are created."""

import json

from finetune_api import VERSION
from finetune_api.base import Json
from finetune_api.protocol import job_file
from finetune_api.protocol.job_file import JobFile
from finetune_api.spec import JobSpec
from finetune_operator.backends import PodGroup, backend_of
from finetune_operator.manifests.blueprint import Blueprint
from finetune_operator.manifests.devices import resource_claim_template
from finetune_operator.manifests.pods import attempt_pod, cpu_pod


def workload_objects(blueprint: Blueprint) -> list[Json]:
    workload, objects = blueprint.workload, [_config_map(blueprint)]
    if workload.holds_devices and blueprint.spec.compute.device_class:
        objects.append(resource_claim_template(blueprint))
    if workload.traits.trains and blueprint.settings.network_policy.enabled:
        objects.append(_network_policy(blueprint))
    group = PodGroup(
        size=workload.size,
        template=attempt_pod(blueprint) if workload.traits.on_devices else cpu_pod(blueprint),
        selector=blueprint.selector,
        metadata=blueprint.metadata,
        runner_metadata=blueprint.runner_metadata,
        compute=blueprint.spec.compute,
    )
    return objects + backend_of(workload).objects(group)


def config_files(job: JobFile, deepspeed: Json | None) -> dict[str, str]:
    files = {
        job_file.JOB_FILE: json.dumps(job.to_json(), indent=2),
        job_file.STALL_FILE: str(job.spec.stall_seconds),
    }
    if deepspeed:
        files[job_file.DEEPSPEED_FILE] = json.dumps(deepspeed, indent=2)
    return files


def _config_map(blueprint: Blueprint) -> Json:
    workload, spec = blueprint.workload, blueprint.job.spec
    if workload.traits.trains and workload.size != spec.compute.nodes:
        spec = spec.with_compute(nodes=workload.size)
    if workload.traits.on_devices and not blueprint.evaluation_is_checked:  # prepare looks at it after training
        spec = JobSpec.model_validate(spec.as_written() | {"evaluation": None})
    job = JobFile(
        release=VERSION,
        namespace=blueprint.job.namespace,
        name=blueprint.job.name,
        run_name=blueprint.run_name,
        holder=blueprint.holder,
        spec=spec,
        results=blueprint.ledger.results,
        follows_an_edit=blueprint.ledger.run_number > 1,
        takes_newest_run=bool(blueprint.ledger.check and blueprint.ledger.check.takes_newest),
        needed_runs=blueprint.needed_runs,
        row_limit=blueprint.ledger.row_limit,
        plan=blueprint.plan,
        peers=backend_of(workload).host_names(workload.name, workload.size) if workload.size > 1 else [],
    )
    data = config_files(job, blueprint.deepspeed)
    if blueprint.settings.ca_bundle:
        data[job_file.CA_FILE] = blueprint.settings.ca_bundle
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": blueprint.metadata, "data": data}


def _network_policy(blueprint: Blueprint) -> Json:
    """The ranks listen on ports of their own choice, and would unpickle whatever reaches them."""
    own_pods = {"podSelector": {"matchLabels": blueprint.selector}}
    agent: Json = {"ports": [{"port": job_file.AGENT_PORT}]}
    if peers := blueprint.settings.network_policy.agent_from:
        agent["from"] = peers
    spec = own_pods | {"policyTypes": ["Ingress"], "ingress": [{"from": [own_pods]}, agent]}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": blueprint.metadata, "spec": spec}
