"""Each way in which an attempt ends, and what follows."""

from dataclasses import replace

import pytest

from finetune_api.status.facts import CheckpointLayout
from finetune_api.status.reports import AgentState, Outcome, Progress, Report
from finetune_operator.lifecycle.decision import DeletePod
from finetune_operator.lifecycle.observation import WarningEvent
from tests.operator.model_cluster import FACTS, SUCCEEDED, ModelCluster, failure, stopped


@pytest.fixture
def cluster():
    return ModelCluster(compute={"nodes": 2})


def counts(status):
    return status.run.attempt, status.run.failures, status.run.disruptions


def test_success_shows_only_once_the_devices_are_free(cluster):
    cluster.end(cluster.train()[0], SUCCEEDED)
    cluster.reconcile()
    assert (cluster.status.phase, cluster.status.reason) == ("Running", "Stopping")
    status = cluster.settle()
    assert (status.phase, status.result.uri) == ("Succeeded", f"{status.run.uri}/model")
    assert (cluster.children, cluster.pods) == ([], {})


@pytest.mark.parametrize("reason", ["Diverged", "DiskFull", "InvalidModel", "OutputConflict"])
def test_a_fault_that_would_come_again_fails_at_once(cluster, reason):
    cluster.end(cluster.train()[1], failure(reason, rank=1))
    status = cluster.settle()
    assert (status.phase, status.reason, counts(status)) == ("Failed", reason, (1, 0, 0))


def test_a_deleted_pod_outranks_the_survivors_error(cluster):
    survivor, victim = cluster.train()
    cluster.end(survivor, failure("Crashed"))
    cluster.remove(victim.uid)
    assert counts(cluster.settle()) == (2, 0, 1)
    assert cluster.status.last_failure is None


def test_a_pod_that_was_replaced_unseen_is_a_disruption(cluster):
    cluster.remove(cluster.train()[1].uid)
    cluster.tombstones.clear()
    cluster.make_pods()
    assert counts(cluster.settle()) == (2, 0, 1)


def test_a_whole_group_gets_its_grace_and_a_broken_one_does_not(cluster):
    first, second = cluster.train()
    cluster.delete_pod(first.uid)
    assert DeletePod(second) in cluster.reconcile().actions
    cluster.end(first, stopped(5))
    assert [each.grace_seconds for each in cluster.reconcile().actions if isinstance(each, DeletePod)] == [3]
    assert cluster.status.checkpoints.latest.step == 5


def test_the_next_attempt_waits_for_a_pod_on_a_lost_node_until_its_deletion_time(cluster):
    lost = cluster.train()[0]
    cluster.lost_nodes.add(lost.node)
    cluster.delete_pod(lost.uid)
    assert cluster.settle().phase == "Restarting"
    cluster.now += 3
    assert counts(cluster.settle()) == (2, 0, 1)
    assert lost.uid in cluster.pods


def test_disruptions_are_free_only_while_checkpoints_advance(cluster):
    for step in [*range(1, 16), *[15] * 11]:
        assert cluster.status.last_failure is None
        cluster.end(cluster.train()[0], stopped(step))
        cluster.reconcile()
    assert (cluster.status.last_failure.reason, cluster.status.run.failures) == ("NoProgress", 1)


def test_a_peers_error_waits_for_its_cause(cluster):
    first, second = cluster.train()
    cluster.end(first, failure("PeerLost"))
    assert cluster.settle().phase == "Running"
    cluster.now += 5
    cluster.end(second, failure("DeviceError", rank=1))
    assert (cluster.settle().last_failure.reason, cluster.status.last_failure.rank) == ("DeviceError", 1)


def test_a_peers_error_with_no_cause_counts_in_the_end(cluster):
    cluster.end(cluster.train()[0], failure("PeerLost"))
    cluster.settle()
    cluster.now += 90
    assert (cluster.settle().reason, cluster.status.run.failures) == ("PeerLost", 1)


def test_crashes_back_off_until_the_limit(cluster):
    pauses = []
    for _ in range(4):
        cluster.end(cluster.train()[0], failure("Crashed"))
        status = cluster.settle()
        pauses.append(status.ledger.retry_at and status.ledger.retry_at - cluster.now)
    assert pauses == [10, 20, 40, None]
    assert (status.phase, counts(status)) == ("Failed", (4, 4, 0))


def test_a_readable_report_outranks_oom_killed(cluster):
    cluster.end(cluster.train()[0], SUCCEEDED, reason="OOMKilled")
    assert cluster.settle().phase == "Succeeded"


def test_an_eviction_for_too_much_scratch_is_a_full_disk_even_if_only_its_event_is_left(cluster):
    pod = cluster.train()[0]
    cluster.remove(pod.uid)
    cluster.tombstones.clear()
    cluster.warnings = [WarningEvent(pod.uid, "Evicted", 'Usage of EmptyDir volume "s" exceeds the limit "1Gi". ')]
    assert cluster.settle().reason == "DiskFull"
    assert "compute.scratch" in cluster.status.message


def test_pods_that_are_only_partly_placed_give_their_devices_back(cluster):
    cluster.remove(cluster.train()[0].uid)
    cluster.reconcile()
    cluster.finish_deletions()
    cluster.reconcile()
    cluster.make_pods()
    cluster.start(cluster.current_pods()[0])
    cluster.reconcile()
    cluster.now += 300
    assert (cluster.settle().reason, cluster.pods, cluster.status.run.failures) == ("PartlyScheduled", {}, 0)


def test_a_prepare_job_that_left_no_report_runs_again(cluster):
    cluster.reconcile()
    cluster.make_pods()
    cluster.pods.clear()
    assert (cluster.settle().phase, cluster.status.ledger.prepares) == ("Preparing", 2)


@pytest.mark.parametrize("outcome", [None, Outcome(kind="Succeeded"), Outcome(kind="Failed"), failure("Completed")])
def test_a_report_that_makes_no_sense_is_a_crash(cluster, outcome):
    cluster.end(cluster.train()[0], outcome)
    assert (cluster.settle().reason, cluster.status.run.failures) == ("Crashed", 1)


def test_an_edit_of_a_zero_checkpoints_device_count_is_an_obstacle_until_it_is_taken_back():
    cluster = ModelCluster(compute={"nodes": 2}, training={"optimizer": "adamw_8bit"})
    saved = Outcome(
        kind="Prepared", facts=FACTS.model_copy(update={"checkpoint_layout": CheckpointLayout(stage=3, devices=2)})
    )
    cluster.train()
    for nodes, reason in ((3, "CheckpointLayoutChanged"), (2, "Training")):
        cluster.edit(compute={"nodes": nodes})
        cluster.settle()
        cluster.end(cluster.current_pods()[0], saved)
        assert cluster.settle().reason == reason
        assert ("optimizer adamw_8bit resumes on no other layout" in cluster.status.message) == (nodes == 3)
    assert cluster.status.plan.stage == 3


def test_time_with_devices_is_counted_and_time_suspended_is_not(cluster):
    cluster.train()
    cluster.now += 50
    cluster.edit(suspend=True, maxRunSeconds=80)
    assert cluster.settle().phase == "Suspended"
    cluster.now += 1000
    cluster.edit(suspend=False)
    cluster.train()
    cluster.now += 30
    assert (cluster.settle().reason, cluster.status.run.device_seconds) == ("DeadlineExceeded", 160)


@pytest.mark.parametrize(("holder", "shown"), [("u.1-1", "4/10"), ("another-1", None)])
def test_progress_is_taken_only_from_this_attempts_agent(cluster, holder, shown):
    cluster.train()
    report = Report(progress=Progress(step=4, total_steps=10, percent=40, loss=1.5, remaining_seconds=90))
    status = cluster.reconcile(replace(cluster.observe(), agent=AgentState(holder=holder, report=report))).status
    assert (status.display and status.display.progress) == shown


def test_a_run_that_finishes_as_its_time_runs_out_succeeds(cluster):
    pod = cluster.train()[0]
    cluster.edit(maxRunSeconds=1)
    cluster.now += 5
    assert cluster.reconcile().status.reason == "Stopping"
    cluster.end(pod, SUCCEEDED)
    assert cluster.settle().phase == "Succeeded"


def test_a_node_that_restarts_is_a_disruption(cluster):
    cluster.end(cluster.train()[0], reason="Unknown")
    assert counts(cluster.settle()) == (2, 0, 1)


def test_an_unreadable_spec_is_forgiven_even_with_no_new_generation(cluster):
    cluster.train()
    cluster.spec["lora"] = None
    assert cluster.settle().reason == "InvalidSpec"
    del cluster.spec["lora"]
    assert cluster.settle().phase == "Preparing"
