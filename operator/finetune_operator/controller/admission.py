"""Asks Kueue why a workload is held back."""

from finetune_api.base import Json
from finetune_api.protocol import labels
from finetune_operator.kube.client import ApiError, Kube
from finetune_operator.lifecycle.observation import Admission, Child, Observation, read_admission


async def admission_of(kube: Kube, seen: Observation) -> Admission | None:
    """None for a workload that no queue holds, and where Kueue's objects cannot be read."""
    workload = seen.job.status.ledger and seen.job.status.ledger.workload
    runner = seen.runner_of(workload.name) if workload else None
    if not (runner and seen.is_held_by_a_queue(runner.name)):
        return None
    for kind in ("Workload", "Workload.v1beta1"):
        try:
            return read_admission(await _find_workload(kube, kind, runner, seen))
        except ApiError as error:
            if error.code != 404:
                return None  # such as Kueue's conversion webhook being down, which must not hold up the job
    return read_admission(None)


async def _find_workload(kube: Kube, kind: str, runner: Child, seen: Observation) -> Json | None:
    """Older releases of Kueue tie a StatefulSet's Workload to its pods alone."""
    namespace = seen.job.namespace
    if found := await kube.find(kind, namespace, labelSelector=f"{labels.QUEUED_OBJECT}={runner.uid}"):
        return found[0]
    group = next((pod.queue_group for pod in seen.pods_of(runner.name) if pod.queue_group), None)
    return await kube.get(kind, namespace, group) if group else None
