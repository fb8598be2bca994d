"""Whether the queue that the job would wait in exists, and can ever admit it."""

from finetune_api.base import Json
from finetune_api.catalog.traits import DEFAULT_BACKEND
from finetune_api.protocol import labels
from finetune_api.quantities import parse_quantity
from finetune_api.reasons import did_you_mean
from finetune_api.spec import JobSpec
from finetune_cli.doctor.cluster_state import ClusterState, name_of
from finetune_cli.doctor.findings import Finding, Level, listed, not_allowed
from finetune_operator.backends import runners
from finetune_operator.kube.client import ApiError, Kube

_DEFAULT_QUEUE = "default"  # Kueue puts whatever names no queue in it


def check(cluster: ClusterState, spec: JobSpec, runner: Json) -> list[Finding]:
    wanted, queues = spec.compute.queue, cluster.objects["LocalQueue"]
    if "LocalQueue" not in cluster.served:
        if wanted:
            message = f"compute.queue is {wanted}, but Kueue is not installed."
            return [Finding("queue", Level.PROBLEM, message, "Install Kueue, or remove compute.queue.")]
        return [Finding("queue", Level.OK, "Kueue is not installed, and the job names no queue.")]
    if queues is None:
        return [not_allowed("queue", "list this namespace's LocalQueues")]
    by_name = {name_of(each): each for each in queues}
    known = f"This namespace has {listed(list(by_name), most=12) or 'none'}."
    if wanted and wanted not in by_name:
        cure = f"Correct compute.queue, or create that LocalQueue.{did_you_mean(wanted, list(by_name))}"
        return [Finding("queue", Level.PROBLEM, f"There is no queue {wanted}. {known}", cure)]
    if not wanted and _DEFAULT_QUEUE not in by_name:
        return [Finding("queue", Level.OK, f"The job names no queue. {known}")]
    return [_check_queue(cluster, by_name[wanted or _DEFAULT_QUEUE], spec, runner, known)]


async def check_integration(kube: Kube, cluster: ClusterState, spec: JobSpec, runner: Json) -> list[Finding]:
    """Kueue's webhook marks the pods of a StatefulSet that it manages. Those of any other run unqueued."""
    if not (spec.compute.queue and "LocalQueue" in cluster.served):
        return []
    backend = runners()[runner["kind"]]
    if integration := backend.queue_integration:
        if backend.is_queued_by_default:
            return []
        message = f"Kueue queues a {runner['kind']} only with an integration that is off by default since 0.19."
        cure = f"Check that its configuration lists {integration}, or set compute.backend to {DEFAULT_BACKEND}."
        return [Finding("queue", Level.WARNING, message, cure)]
    try:
        admitted = await kube.dry_run(runner)
    except ApiError:  # the check of the job's objects tells of it
        return []
    metadata = admitted["spec"]["template"]["metadata"] if admitted else {}
    marks = [*metadata.get("labels", {}), *metadata.get("annotations", {})]
    if admitted is None or any(key.startswith(labels.QUEUE.partition("/")[0]) for key in marks):
        return []
    message = "Kueue does not manage this namespace's StatefulSets, so the job would pass its queue by."
    cure = "List statefulset among Kueue's integrations, and check its managedJobsNamespaceSelector."
    return [Finding("queue", Level.PROBLEM, message, cure)]


def _check_queue(cluster: ClusterState, queue: Json, spec: JobSpec, runner: Json, known: str) -> Finding:
    name, parent = name_of(queue), queue["spec"].get("clusterQueue")
    conditions = queue.get("status", {}).get("conditions") or []
    active: Json = next((each for each in conditions if each["type"] == "Active"), {})
    if active.get("status") != "True":
        message = f"The queue {name} is not active: {active.get('message', 'Kueue has not looked at it').rstrip('.')}."
        return Finding("queue", Level.PROBLEM, message, f"Check Kueue's controller and the ClusterQueue {parent}.")
    for body in (each for each in cluster.objects["ClusterQueue"] or [] if name_of(each) == parent):
        if lacking := _lacking(body["spec"], spec, runner):
            message = f"The queue {name} can never admit the job: its ClusterQueue {parent} lacks {listed(lacking)}."
            return Finding("queue", Level.PROBLEM, message, "Give it that quota, or ask for less.")
    return Finding("queue", Level.OK, f"The job waits in {name}, which is active. {known}")


def _lacking(cluster_queue: Json, spec: JobSpec, runner: Json) -> list[str]:
    """Resources with no quota at all, and too few devices. How much memory the job needs, only its plan tells."""
    quotas: dict[str, float] = {}
    for group in cluster_queue.get("resourceGroups", []):
        for each in (resource for flavor in group["flavors"] for resource in flavor["resources"]):
            quotas[each["name"]] = max(quotas.get(each["name"], 0), parse_quantity(str(each["nominalQuota"])))
    pod = runners()[runner["kind"]].pod_template(runner)["spec"]
    resources = [each.get("resources", {}) for each in pod["containers"]]
    asked = {name for each in resources for side in ("requests", "limits") for name in each.get(side, {})}
    lacking = [f"quota for {name}" for name in sorted(asked - quotas.keys())]
    can_borrow = cluster_queue.get("cohortName") or cluster_queue.get("cohort")
    resource, devices = spec.compute.device_resource, spec.compute.devices
    if resource in asked and not can_borrow and quotas.get(resource or "", devices) < devices:
        lacking.append(f"a flavor with {devices} {resource}")
    return lacking
