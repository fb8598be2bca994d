"""How long pods may hold devices before all of them run."""

from finetune_api.reasons import Reason
from finetune_api.status.job import Phase, Workload
from finetune_api.status.reports import Failure
from finetune_operator.lifecycle.observation import Observation
from finetune_operator.lifecycle.pods import Pod
from finetune_operator.lifecycle.scheduling.obstacles import obstacle_of

PARTLY_PLACED_SECONDS = 300
AWAITING_NODES_SECONDS = 1200  # autoscalers allow a new node 15 minutes
PLACED_SECONDS = 1800  # a CUDA image may take many minutes to pull


def note_placement(workload: Workload, pods: list[Pod], seen: Observation, now: int) -> None:
    present, spec = [pod for pod in pods if not pod.gone], seen.job.spec
    placed = sum(pod.node is not None for pod in present)
    is_partly_placed = 0 < placed < workload.size and not any(pod.gated for pod in present)
    workload.partly_placed_since = (workload.partly_placed_since or now) if is_partly_placed else None
    workload.awaits_nodes = workload.awaits_nodes or seen.surroundings.scaling_up

    has_devices = workload.holds_devices and not spec.compute.device.is_host
    needs_a_limit = has_devices and not workload.started and not spec.start_deadline_seconds
    workload.placed_since = (workload.placed_since or now) if needs_a_limit and placed >= workload.size else None


def partly_placed_seconds(workload: Workload) -> int:
    return AWAITING_NODES_SECONDS if workload.awaits_nodes else PARTLY_PLACED_SECONDS


def overdue_start(workload: Workload, pods: list[Pod], seen: Observation, now: int) -> Failure | None:
    limit = partly_placed_seconds(workload)
    if workload.partly_placed_since and now - workload.partly_placed_since >= limit:
        placed = sum(pod.node is not None for pod in pods)
        return Failure(
            reason=Reason.PARTLY_SCHEDULED,
            message=f"Only {placed} of {workload.size} pods found a node in {limit} s, so their devices are "
            "given back for a while. Free or add nodes, or lower compute.nodes.",
        )
    if workload.placed_since and now - workload.placed_since >= PLACED_SECONDS:
        obstacle = obstacle_of(workload, seen, now)
        name = next((pod.name for pod in pods if not pod.has_run), workload.name)
        cause = obstacle.message[:1500] if obstacle else "Check its Events, or set startDeadlineSeconds to wait longer."
        return Failure(
            reason=Reason.START_TIMED_OUT,
            message=f"Pod {name} did not start in {PLACED_SECONDS} s on its node, so the devices are given back. "
            f"{cause}",
        )
    return None


def late_for_the_queue(workload: Workload, pods: list[Pod], seen: Observation) -> Failure | None:
    """Kueue's own limit on a start, which runs from admission and so ends before ours. It is as final as ours.

    Kueue marks a StatefulSet's pods. Of a runner that it suspends, only the Workload tells why.
    """
    first, admission = [pod for pod in pods if pod.uid in workload.pod_uids.values()], seen.surroundings.admission
    is_late = any(pod.is_late_for_its_queue for pod in first) or (admission and admission.was_late)
    if not is_late or workload.started or not workload.holds_devices or not workload.pod_uids:
        return None
    placed = len(workload.pod_uids) - sum(pod.node is None for pod in first)
    if placed == 0:  # they held no device, and may wait for a node as long as any job's do
        return None
    if placed < workload.size:
        return Failure(
            reason=Reason.PARTLY_SCHEDULED,
            message=f"Only {placed} of {workload.size} pods found a node within Kueue's waitForPodsReady.timeout, so "
            "their devices are given back for a while. Free or add nodes, or lower compute.nodes.",
        )
    # Evicted pods no longer say what they waited for, but the job's status still does.
    before = seen.job.status
    obstacle = before.message[:1500] if before.phase == Phase.PENDING and before.message else None
    return Failure(
        reason=Reason.START_TIMED_OUT,
        message=f"The pods of {workload.name} did not start within Kueue's waitForPodsReady.timeout, so it took the "
        f"devices back. {obstacle or 'Check their Events, or have that timeout raised.'}",
    )
