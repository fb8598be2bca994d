"""Whether the CRD is there, and an operator that serves the namespace."""

from pydantic import ValidationError

from finetune_api import KIND, VERSION
from finetune_api.base import Json
from finetune_cli.doctor.cluster_state import ClusterState, name_of
from finetune_cli.doctor.findings import Finding, Level, listed, not_allowed
from finetune_operator.job import Job
from finetune_operator.lifecycle.scheduling.obstacles import missing_kind
from finetune_operator.settings import Settings

_INSTALL = "Install the chart: helm install finetune charts/finetune-operator -n finetune --create-namespace."


def check(cluster: ClusterState) -> list[Finding]:
    if KIND not in cluster.served:
        return [Finding("crd", Level.PROBLEM, f"The cluster has no {KIND}s.", _INSTALL)]
    return [Finding("crd", Level.OK, f"The cluster serves {KIND}s."), _check_operator(cluster)]


def check_job(cluster: ClusterState, job: Job) -> list[Finding]:
    findings = []
    if job.defaults_conflict:
        findings.append(Finding("operator", Level.PROBLEM, job.defaults_conflict, "Change the job, or jobDefaults."))
    if (kind := job.spec.compute.backend) not in cluster.served and (absent := missing_kind(kind)):
        findings.append(Finding("backend", Level.PROBLEM, absent.cause, absent.cure))
    return findings


def settings_of(cluster: ClusterState) -> Settings:
    """Those of the operator that serves the namespace, or the chart's defaults."""
    serving = _operators_of_the_namespace(cluster)
    return _settings(cluster, serving[0]) if serving else Settings()


def _check_operator(cluster: ClusterState) -> Finding:
    operators, serving = cluster.objects["Deployment"], _operators_of_the_namespace(cluster)
    if operators is None:
        return not_allowed("operator", "list Deployments in all namespaces, so the operator was not looked for")
    if not operators:
        return Finding("operator", Level.PROBLEM, "No operator is installed.", _INSTALL)
    if not serving:
        message = f"The operator does not watch the namespace {cluster.namespace}."
        return Finding("operator", Level.PROBLEM, message, "Add it to the chart's watchNamespaces.")
    if len(serving) > 1:
        message = f"Several operators watch this namespace: {listed([_full_name(each) for each in serving])}."
        return Finding("operator", Level.PROBLEM, message, "Remove one, or give each its own watchNamespaces.")
    (operator,) = serving
    name, ready = _full_name(operator), operator.get("status", {}).get("readyReplicas", 0)
    version = operator["metadata"]["labels"].get("app.kubernetes.io/version")
    if not ready:
        cure = f"See kubectl -n {operator['metadata']['namespace']} describe deployment,pods."
        return Finding("operator", Level.PROBLEM, f"No pod of the operator {name} is ready.", cure)
    if version != VERSION:
        message = f"The operator {name} is version {version}, and this command {VERSION}."
        return Finding("operator", Level.WARNING, message, "Upgrade the older, since their checks may differ.")
    return Finding("operator", Level.OK, f"{name}, version {version}, is ready and watches {cluster.namespace}.")


def _operators_of_the_namespace(cluster: ClusterState) -> list[Json]:
    def watches(operator: Json) -> bool:
        namespaces = _settings(cluster, operator).watch_namespaces
        return not namespaces or cluster.namespace in namespaces

    return list(filter(watches, cluster.objects["Deployment"] or []))


def _settings(cluster: ClusterState, operator: Json) -> Settings:
    files = next((each for each in cluster.objects["ConfigMap"] or [] if _full_name(each) == _full_name(operator)), {})
    try:
        return Settings.model_validate_json(files.get("data", {}).get("settings.json", "{}"))
    except ValidationError:  # a newer release's, which the version's finding tells of
        return Settings()


def _full_name(body: Json) -> str:
    return f"{body['metadata']['namespace']}/{name_of(body)}"
