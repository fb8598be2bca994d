"""Runs every check, for the user's jobs or for a plain one."""

from finetune_api import API_VERSION, KIND
from finetune_api.reasons import JobError
from finetune_cli.display.output import InputError
from finetune_cli.doctor import admission, devices, installation, queues, storage
from finetune_cli.doctor.cluster_state import read_cluster_state
from finetune_cli.doctor.findings import Finding, Level
from finetune_cli.manifest.job_objects import first_objects
from finetune_operator.job import Job, read_job
from finetune_operator.kube.client import Kube

_PLAIN_SPEC = {
    "model": {"uri": "s3://example/model"},
    "dataset": {"uri": "s3://example/train.jsonl"},
    "lora": {},
    "output": {"uri": "s3://example/runs"},
}


async def run_checks(kube: Kube, namespace: str, jobs: list[Job]) -> list[Finding]:
    cluster = await read_cluster_state(kube, namespace)
    findings = installation.check(cluster)
    if cluster.objects["Namespace"] == []:
        cure = "Create it, or pass another with -n."
        return [*findings, Finding("namespace", Level.PROBLEM, f"There is no namespace {namespace}.", cure)]
    settings = installation.settings_of(cluster)
    for name, spec in ({job.name: job.spec.as_written() for job in jobs} or {"doctor": _PLAIN_SPEC}).items():
        body = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name, "namespace": namespace}}
        job = read_job(body | {"spec": spec}, settings.job_defaults)
        try:
            objects = first_objects(job, None, settings)
        except JobError as error:
            raise InputError(f"{name}: {error.message}") from error
        findings += installation.check_job(cluster, job)
        findings += devices.check(cluster, job.spec, settings)
        findings += storage.check(cluster, job.spec)
        findings += await admission.check(kube, cluster, body | {"spec": spec}, objects)
        findings += queues.check(cluster, job.spec, objects[-1])
        findings += await queues.check_integration(kube, cluster, job.spec, objects[-1])
    return list(dict.fromkeys(findings))
