"""Kueue takes back an attempt that has not started. None may hold devices again and again, for free."""

from dataclasses import replace

import pytest

from finetune_operator.lifecycle.observation import read_admission
from finetune_operator.lifecycle.pods import Waiting, read_pod
from tests.operator.model_cluster import ModelCluster

NO_IMAGE = Waiting("trainer", "ErrImagePull", "no such image")
TIMED_OUT = {"status": "True", "reason": "PodsReadyTimeout", "message": "Exceeded the PodsReady timeout team/job"}


def queued(backend="StatefulSet", **spec):
    return ModelCluster(compute={"queue": "team-a", "nodes": 2, "backend": backend}, **spec).prepare()


def admit(cluster, placed=2):
    """The next attempt's pods, of which some find a node, and none can pull its image."""
    cluster.now = max(cluster.now, cluster.status.ledger.retry_at or 0)
    cluster.reconcile()
    cluster.update_child(cluster.children[-1], suspended=False)
    cluster.make_pods()
    for pod in cluster.current_pods()[:placed]:
        cluster.update(pod, node=f"node-{pod.index}", waiting=(NO_IMAGE,))
    cluster.reconcile()


def evict(cluster, condition=TIMED_OUT):
    is_suspended = cluster.children[-1].kind == "PyTorchJob"
    cluster.update_child(cluster.children[-1], suspended=is_suspended)
    if is_suspended:
        cluster.around = {"admission": read_admission({"status": {"conditions": [condition | {"type": "Evicted"}]}})}
    mark = condition | {"type": "TerminationTarget", "reason": f"WorkloadEvictedDueTo{condition['reason']}"}
    for pod in cluster.current_pods():
        metadata = cluster.templates[pod.workload]["metadata"] | {"name": pod.name, "uid": pod.uid}
        read = read_pod({"metadata": metadata, "spec": {}, "status": {"conditions": [] if is_suspended else [mark]}})
        cluster.pods[pod.uid] = replace(read, node=pod.node)
        cluster.remove(pod.uid)
    decided = cluster.reconcile()
    cluster.around = {}
    cluster.reconcile()
    return decided.status


@pytest.mark.parametrize("backend", ["StatefulSet", "PyTorchJob"])
@pytest.mark.parametrize("reason", ["PodsReadyTimeout", "DeactivatedDueToRequeuingLimitExceeded"])
def test_an_image_that_cannot_be_pulled_fails_the_job_though_kueues_limit_comes_first(backend, reason):
    cluster = queued(backend, backoffLimit=1)
    for failures in (1, 2):
        admit(cluster)
        cluster.now += 1798
        assert evict(cluster, TIMED_OUT | {"reason": reason}).run.failures == failures
    status = cluster.settle()
    assert (status.phase, status.reason, status.run.disruptions) == ("Failed", "StartTimedOut", 0)
    assert "waitForPodsReady.timeout" in status.message
    assert "no such image" in status.message
    assert cluster.children == []


@pytest.mark.parametrize("backend", ["StatefulSet", "PyTorchJob"])
@pytest.mark.parametrize(("placed", "reason"), [(0, "Disrupted"), (1, "PartlyScheduled")])
def test_pods_that_lacked_a_node_cost_no_retry(backend, placed, reason):
    cluster = queued(backend)
    admit(cluster, placed)
    status = evict(cluster)
    assert (reason in [event.reason for event in cluster.events], status.run.failures) == (True, 0)


def test_a_job_that_trains_is_only_disrupted_by_a_sidecar_that_is_never_ready():
    cluster = queued()
    cluster.train()
    run = evict(cluster).run
    assert (run.disruptions, run.failures) == (1, 0)


def test_devices_are_not_held_for_ever_by_attempts_that_are_preempted_before_they_start():
    cluster = queued(backoffLimit=0)
    for _ in range(11):
        assert cluster.status.phase != "Failed"
        admit(cluster)
        cluster.now += 1000
        evict(cluster, {"status": "True", "reason": "Preempted", "message": "Preempted to accommodate a workload"})
    assert (cluster.status.phase, cluster.status.reason) == ("Failed", "NoProgress")
