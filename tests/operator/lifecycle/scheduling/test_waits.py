"""No wait that holds a device is endless, and every other wait has its true cause."""

import pytest

from finetune_operator.job import read_job
from finetune_operator.lifecycle.pods import Waiting
from finetune_operator.lifecycle.scheduling.obstacles import refusal_obstacle
from tests.operator.model_cluster import ModelCluster, failure, stopped
from tests.support.specs import manifest


def place_one(cluster):
    cluster.make_pods()
    cluster.update(cluster.current_pods()[0], node="a")
    return cluster.reconcile()


def test_a_partly_placed_attempt_waits_longer_for_a_node_that_an_autoscaler_has_promised():
    cluster = ModelCluster(compute={"nodes": 2}).prepare()
    assert place_one(cluster).recheck_seconds == 300
    cluster.now, cluster.around = cluster.now + 300, {"scaling_up": True}
    assert cluster.reconcile().recheck_seconds == 900
    cluster.now, cluster.around = cluster.now + 899, {}
    assert cluster.reconcile().status.reason == "Starting"
    cluster.now += 1
    assert "found a node in 1200 s" in cluster.reconcile().status.message


def test_the_attempt_after_a_partly_placed_one_waits_longer_too():
    cluster = ModelCluster(compute={"nodes": 2}).prepare()
    cluster.now += place_one(cluster).recheck_seconds
    assert cluster.reconcile().status.reason == "PartlyScheduled"
    cluster.now += 100
    for _ in range(3):
        cluster.finish_deletions()
        cluster.reconcile()
    assert place_one(cluster).recheck_seconds == 1200


def test_pods_that_hold_devices_and_never_start_give_them_back_with_the_cause():
    cluster = ModelCluster(backoffLimit=0).prepare()
    place_one(cluster)
    cluster.update(cluster.current_pods()[0], waiting=(Waiting("trainer", "ImagePullBackOff", "no such image"),))
    cluster.now += cluster.reconcile().recheck_seconds
    status = cluster.settle()
    assert (status.phase, status.reason, cluster.pods) == ("Failed", "StartTimedOut", {})
    assert "in 1800 s" in status.message
    assert "no such image" in status.message


@pytest.mark.parametrize("spec", [{"startDeadlineSeconds": 7200}, {"compute": {"accelerator": "cpu"}}])
def test_that_limit_yields_to_the_users_deadline_and_spares_pods_with_no_device(spec):
    cluster = ModelCluster(**spec).prepare()
    place_one(cluster)
    cluster.now += 3600
    assert cluster.reconcile().status.phase == "Starting"


def test_the_agents_are_told_once_all_pods_run():
    def is_told():
        return next(each for each in cluster.children if each.kind == "ConfigMap").announces_start

    cluster = ModelCluster(compute={"nodes": 2}).prepare()
    cluster.make_pods()
    for pod in cluster.current_pods():
        assert not is_told()
        cluster.start(pod)
        cluster.reconcile()
    assert is_told()
    assert cluster.reconcile().actions == []


def test_replaced_inputs_go_back_to_prepare_for_free_but_not_for_ever():
    cluster = ModelCluster(backoffLimit=0)
    for _ in range(4):
        cluster.end(cluster.train()[0], failure("InputsChanged"))
        status = cluster.settle()
    assert (status.phase, status.reason, status.ledger.prepares) == ("Failed", "InputsChanged", 4)


@pytest.mark.parametrize(("saved_step", "prepares"), [(None, 2), (5, 1)])
def test_a_job_that_was_suspended_before_any_checkpoint_reads_its_inputs_again(saved_step, prepares):
    cluster = ModelCluster()
    pod = cluster.train()[0]
    cluster.edit(suspend=True)
    cluster.reconcile()
    if saved_step:
        cluster.end(pod, stopped(saved_step))
    assert cluster.settle().phase == "Suspended"
    cluster.edit(suspend=False)
    cluster.train()
    assert cluster.status.ledger.prepares == prepares


def test_a_cycle_of_jobs_is_named():
    cluster = ModelCluster(model={"uri": "job://b"})
    cluster.jobs = {
        name: read_job(manifest(name, model={"uri": f"job://{other}"})) for name, other in (("b", "c"), ("c", "job"))
    }
    assert "in a cycle: job -> b -> c -> job" in cluster.settle().message
    cluster.jobs["c"] = read_job(manifest("c", model={"uri": "job://b"}))
    assert "has not succeeded yet" in cluster.settle().message


@pytest.mark.parametrize(
    ("answer", "role", "cure"),
    [
        ("failed quota: team: must specify limits.cpu for: trainer", "prepare", "both podTemplate and cpuPodTemplate"),
        ("exceeded quota: team, requested: pods=1, used: pods=0, limited: pods=0", "train", "ask for less"),
        ("maximum memory usage per Container is 2Gi, but limit is 4Gi", "prepare", "resources in cpuPodTemplate"),
        ("maximum memory usage per Container is 2Gi, but limit is 4Gi", "train", "compute.cpu, memory"),
    ],
)
def test_a_refusal_names_the_field_that_mends_it(answer, role, cure):
    assert cure in refusal_obstacle(f'pods "x" is forbidden: {answer}', role).message


def test_a_disk_in_a_zone_with_no_device_is_told_apart_from_a_lack_of_devices():
    cluster = ModelCluster().prepare()
    cluster.make_pods()
    verdict = "0/2 nodes: 1 Insufficient nvidia.com/gpu, 1 node(s) didn't match PersistentVolume's node affinity."
    cluster.update(cluster.current_pods()[0], unschedulable=verdict)
    assert "A claim's disk is in a zone" in cluster.reconcile().status.message
