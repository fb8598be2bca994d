"""Removing every object that is not the current workload's, and counting the time that devices are held."""

from enum import IntEnum

from finetune_api.catalog.traits import ROLES
from finetune_operator.lifecycle.decision import DeleteChild, DeletePod
from finetune_operator.lifecycle.draft import Draft
from finetune_operator.lifecycle.observation import RUNNERS
from finetune_operator.lifecycle.pods import Pod

SHORT_GRACE_SECONDS = 3


class Leftovers(IntEnum):
    """How much is left of a job's earlier workloads."""

    NONE = 0
    AT_REST = 1  # nothing of them runs or will run, so the next workload may start
    ACTIVE = 2


def remove_leftovers(draft: Draft) -> Leftovers:
    current = {each.name for each in (draft.ledger.workload, draft.ledger.standby) if each}
    children = [child for child in draft.seen.children if child.name not in current]
    pods = [pod for pod in draft.seen.pods if pod.workload not in current and not pod.gone]
    runners = [child for child in children if child.kind in RUNNERS]
    active = [pod for pod in pods if not _at_rest(draft, pod)]

    # Pods that are saving keep their Service and their files.
    in_use = {pod.workload for pod in active if pod.running}
    unused = runners + [child for child in children if child.kind not in RUNNERS and child.name not in in_use]
    draft.actions += [DeleteChild(child) for child in unused if not child.deleting]
    can_save = {workload: _can_save(draft, workload) for workload in {pod.workload for pod in pods}}
    for pod in pods:
        if can_save[pod.workload]:
            if pod.deleted_by is None:
                draft.actions.append(DeletePod(pod))
        elif pod.deleted_by is None or (pod in active and pod.deleted_by > draft.now + SHORT_GRACE_SECONDS + 1):
            draft.actions.append(DeletePod(pod, SHORT_GRACE_SECONDS))

    if active or any(not runner.deleting for runner in runners):
        return Leftovers.ACTIVE
    return Leftovers.AT_REST if any(not _is_lost(draft, pod) for pod in pods) else Leftovers.NONE


def held_devices(draft: Draft) -> int:
    """Those of this run, with a standby's and prepare's. An earlier run's pods may still be saving."""
    prefixes = tuple(draft.job.workload_name(draft.ledger.run_number, role, 0).removesuffix("0") for role in ROLES)
    placed = (pod for pod in draft.seen.pods if pod.node and pod.workload.startswith(prefixes))
    return sum(pod.devices for pod in placed if not pod.gone and not _at_rest(draft, pod))


def count_held_time(draft: Draft, devices: int) -> None:
    ledger = draft.ledger
    if ledger.held_since is not None and draft.status.run:
        seconds = max(0, draft.now - ledger.held_since)
        ledger.run_seconds += seconds
        draft.run.device_seconds += seconds * ledger.held_devices
    ledger.held_since, ledger.held_devices = (draft.now if devices else None), devices


def _can_save(draft: Draft, workload: str) -> bool:
    """Saving takes every rank, and none leaves before the checkpoint is committed."""
    pods = [pod for pod in draft.seen.pods_of(workload) if not pod.gone]
    lost_nodes = draft.seen.surroundings.lost_nodes
    training = [pod for pod in pods if pod.running and not pod.restarted and pod.node not in lost_nodes]
    return len(training) >= pods[0].group_size


def _at_rest(draft: Draft, pod: Pod) -> bool:
    ended_for_good = pod.deleted_by is not None and (pod.node is None or (pod.exit is not None and not pod.running))
    return pod.finished or ended_for_good or _is_lost(draft, pod)


def _is_lost(draft: Draft, pod: Pod) -> bool:
    """It may still be running, but the run folder's holder keeps it from committing anything."""
    overdue = pod.deleted_by is not None and draft.now >= pod.deleted_by
    return overdue and pod.node in draft.seen.surroundings.lost_nodes
