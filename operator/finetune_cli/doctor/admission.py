"""Whether the namespace's rules let the job and its pods in. The API server is asked, with dry runs."""

from finetune_api import KIND
from finetune_api.base import Json
from finetune_api.protocol import labels
from finetune_api.quantities import parse_quantity
from finetune_api.reasons import Reason
from finetune_cli.doctor.cluster_state import ClusterState, name_of
from finetune_cli.doctor.findings import Finding, Level, listed, not_allowed
from finetune_operator.backends import runners
from finetune_operator.kube.client import ApiError, Kube
from finetune_operator.lifecycle.scheduling.obstacles import refusal_obstacle

_ENFORCE = "pod-security.kubernetes.io/enforce"


async def check(kube: Kube, cluster: ClusterState, job: Json, objects: list[Json]) -> list[Finding]:
    findings = await _check_job(kube, cluster, job)
    bodies = [*objects, *(pod for body in objects if (pod := _pod_of(body)))]
    refusals, untried = [], set()
    for body in bodies:
        try:
            await kube.dry_run(body)
        except ApiError as error:
            if _user_lacks_the_right(error):
                untried.add(body["kind"])
            elif error.code != 404:  # a missing kind is another check's finding
                refusals.append(_refusal(error, body))
    findings += refusals
    if "Pod" in untried:
        findings.append(not_allowed("pods", "create pods, so they were not tried against Pod Security and other rules"))
    elif not refusals:
        (namespace,) = cluster.objects["Namespace"] or [{"metadata": {}}]
        level = namespace["metadata"].get("labels", {}).get(_ENFORCE)
        rules = f"Pod Security ({level}), " if level else ""
        findings.append(Finding("pods", Level.OK, f"The job's pods pass {rules}the quotas and every other rule."))
    return [*findings, check_quotas(cluster)]


def check_quotas(cluster: ClusterState) -> Finding:
    quotas = cluster.objects["ResourceQuota"]
    if quotas is None:
        return not_allowed("quota", "list this namespace's quotas")
    amounts = [
        (name, quota["status"].get("used", {}).get(name, "0"), hard)
        for quota in quotas
        for name, hard in quota.get("status", {}).get("hard", {}).items()
    ]
    if not amounts:
        return Finding("quota", Level.OK, "The namespace has no ResourceQuota.")
    # A dry run tries one pod, so a larger job may still exceed what is left.
    message = f"In use: {listed([f'{name} {used} of {hard}' for name, used, hard in amounts], most=12)}."
    if full := [name for name, used, hard in amounts if 0 < parse_quantity(hard) <= parse_quantity(used)]:
        return Finding("quota", Level.WARNING, message, f"Raise or free {listed(full)}, if the job needs it.")
    return Finding("quota", Level.OK, message)


async def _check_job(kube: Kube, cluster: ClusterState, job: Json) -> list[Finding]:
    if KIND not in cluster.served:
        return []
    try:
        await kube.dry_run(job)
    except ApiError as error:
        cure = "Change the job, or that rule."
        if _user_lacks_the_right(error):
            cure = "Ask for the role edit in this namespace, unless a GitOps tool applies your jobs."
        elif "unknown field" in error.message:
            cure = "Upgrade the chart, whose CRD is older than this command."
        return [Finding("job", Level.PROBLEM, f"The cluster refuses the job: {error.message.rstrip('. ')}.", cure)]
    return [Finding("job", Level.OK, f"You may create the job in {cluster.namespace}.")]


def _user_lacks_the_right(error: ApiError) -> bool:
    """The operator creates the job's objects, with rights of its own."""
    return error.code == 403 and "cannot create resource" in error.message


def _pod_of(body: Json) -> Json | None:
    if body["kind"] not in runners():
        return None
    template = runners()[body["kind"]].pod_template(body)
    metadata = template["metadata"] | {"name": name_of(body), "namespace": body["metadata"]["namespace"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def _refusal(error: ApiError, body: Json) -> Finding:
    obstacle = refusal_obstacle(error.message, body["metadata"]["labels"][labels.ROLE])
    check = "quota" if obstacle.reason == Reason.QUOTA_EXCEEDED else "pods"
    return Finding(check, Level.PROBLEM, obstacle.cause, obstacle.cure)
