"""compute.minNodes: shrinking, growing back, and never flapping."""

import json

import pytest

from finetune_operator.job_defaults import _problems
from finetune_operator.lifecycle.scheduling import resizing
from finetune_operator.settings import Settings
from tests.operator.model_cluster import FACTS, failure, stopped
from tests.operator.spot_cluster import Spot
from tests.support.published_shapes import llama_facts
from tests.support.specs import manifest


def shrunk(room=2, **settings):
    cluster = Spot(**settings)
    cluster.train()
    cluster.lose_nodes(room)
    cluster.pass_time(70)
    return cluster


def test_a_job_goes_on_with_the_nodes_that_are_left_and_grows_back():
    cluster = Spot(deepspeed={"stage": 3})
    cluster.train()
    cluster.lose_nodes(2)
    assert cluster.pass_time(50) is None, "a node that comes back at once costs no second restart"
    assert cluster.pass_time(20) == 2
    assert "training on 2 of 4 nodes" in cluster.status.message
    files = next(body["data"] for body in cluster.bodies if body["metadata"]["name"] == cluster.created[-2])
    job = json.loads(files["job.json"])
    assert (job["spec"]["compute"]["nodes"], len(job["peers"])) == (2, 2)
    assert job["plan"]["microBatchSize"] * job["plan"]["gradientAccumulation"] * 2 == FACTS.global_batch_size
    attempt, standby = (cluster.templates[name]["spec"]["containers"][0] for name in cluster.created[-2:])
    assert (standby["resources"], standby["command"][-1]) == (attempt["resources"], "standby")

    assert cluster.pass_time(3000) == 2
    assert [pod.node for pod in cluster.standby_pods()] == [None, None]
    cluster.room = 4
    assert cluster.pass_time(40) == 4
    assert cluster.standby_pods() == []
    assert (cluster.status.run.attempt, cluster.status.run.failures) == (4, 0)
    assert [event.warning for event in cluster.events if event.reason == "Resized"] == [False, False]


def test_the_devices_of_a_standby_count_as_held_once_it_has_a_node():
    cluster = shrunk(compute={"devicesPerNode": 8})
    cluster.pass_time(20)
    assert cluster.status.ledger.held_devices == 16
    cluster.room = 3
    before = cluster.settle().run.device_seconds
    cluster.now += 100
    cluster.edit(suspend=True)
    assert cluster.settle().run.device_seconds - before == 24 * 100


def test_growing_lets_the_pods_save():
    cluster = shrunk()
    cluster.room = 4
    cluster.settle()
    cluster.now += resizing.ALL_STEADY_SECONDS
    cluster.reconcile()
    assert all(pod.deleted_by >= cluster.now + 120 for pod in cluster.pods.values())


def test_room_for_only_some_pods_is_taken_after_a_longer_wait():
    cluster = shrunk()
    cluster.room = 3
    assert cluster.pass_time(150) == 2
    assert cluster.pass_time(50) == 3
    assert len(cluster.standby_pods()) == 1


def test_below_min_nodes_it_waits_as_any_job_does():
    cluster = shrunk(room=1)
    assert cluster.pass_time(240) is None
    assert cluster.status.reason == "PartlyScheduled"


def test_room_that_comes_and_goes_costs_ever_fewer_restarts():
    cluster = shrunk()
    for _ in range(60):  # four hours, of a node that stays for two minutes in four
        cluster.room = 4
        cluster.pass_time(120)
        cluster.lose_nodes(2)
        cluster.pass_time(120)
    growths = sum("There is room" in event.message for event in cluster.events)
    assert 3 <= growths <= 8


def test_a_run_that_is_nearly_done_stays_as_it_is():
    cluster = shrunk()
    cluster.remaining_seconds, cluster.room = 60, 4
    assert cluster.pass_time(100) == 2
    assert cluster.standby_pods() == []


def test_it_shrinks_only_to_a_size_that_the_model_fits():
    cluster = Spot(nodes=8, min_nodes=1, compute={"devicesPerNode": 8}, deepspeed={"offload": "none"})
    cluster.facts = llama_facts("Llama-2-70b", cluster.observe().job.spec)
    cluster.train()
    cluster.lose_nodes(1)
    assert cluster.pass_time(200) is None
    cluster.room = 4
    assert cluster.pass_time(20) == 4


def test_room_that_it_cannot_use_is_given_back():
    grpo = {"method": "grpo", "grpo": {"rewards": [{"uri": "pvc://models/r.py", "function": "f"}]}}
    cluster = shrunk(room=3, **grpo)  # 32 completions cannot be shared by 3
    assert cluster.pass_time(20) == 2
    assert sum(pod.running for pod in cluster.standby_pods()) == 1
    assert cluster.pass_time(resizing.LONGEST_STANDBY_SECONDS) == 2
    assert cluster.standby_pods() == []


def test_a_small_size_with_no_leaner_plan_waits_for_all_nodes_rather_than_fail():
    cluster = shrunk(
        compute={"microBatchSize": 1, "gradientCheckpointing": True}, deepspeed={"stage": 3, "offload": "none"}
    )
    cluster.end(cluster.current_pods()[0], failure("DeviceOutOfMemory"))
    assert cluster.pass_time(100) is None
    assert (cluster.status.ledger.conclusion, cluster.status.ledger.workload.size) == (None, 4)


@pytest.mark.parametrize("edit", [{"suspend": True}, {"checkpoints": {"keep": 7}}])
def test_a_suspension_or_an_edit_removes_the_standby_and_asks_for_all_nodes_again(edit):
    cluster = shrunk()
    cluster.edit(**edit)
    cluster.settle()
    assert cluster.standby_pods() == []
    cluster.room = 4
    cluster.edit(suspend=False)
    assert len(cluster.train()) == 4


def test_a_device_out_of_memory_after_a_checkpoint_raises_the_stage():
    cluster = Spot(nodes=2, compute={"microBatchSize": 1, "gradientCheckpointing": True})
    cluster.facts.trainable_parameters = cluster.facts.parameters = 10**9
    pods = cluster.train()
    before = cluster.status.plan
    cluster.end(pods[0], failure("DeviceOutOfMemory").model_copy(update={"report": stopped(4).report}))
    cluster.train()
    assert cluster.status.checkpoints.latest.step == 4
    assert cluster.status.plan.stage > before.stage


def test_a_namespaces_default_queue_is_refused():
    cluster = Spot()
    cluster.reconcile()
    cluster.update_child(cluster.children[-1], queue="default", suspended=True)
    assert cluster.settle().reason == "InvalidSpec"
    assert "minNodes is 2, but Kueue has put the job in the queue default" in cluster.status.message


def test_min_nodes_is_no_way_round_the_charts_queue():
    cluster = Spot()
    cluster.settings = Settings(job_defaults={"compute": {"queue": "team"}})
    assert cluster.settle().reason == "InvalidSpec"
    assert "jobDefaults set compute.queue to team" in cluster.status.message


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"compute": {"minNodes": 2}}, "minNodes 2 is more than nodes"),
        ({"compute": {"nodes": 2, "minNodes": 1, "queue": "a"}}, "remove minNodes or queue"),
        ({"compute": {"nodes": 2, "minNodes": 1}, "training": {"optimizer": "adafactor"}}, "deepspeed.stage 0"),
        ({"compute": {"nodes": 3, "sequenceParallel": 2}}, "sequenceParallel 2 must divide"),
        ({"compute": {"nodes": 2, "sequenceParallel": 2}, "method": "dpo"}, "method dpo cannot split a row"),
    ],
)
def test_the_schema_refuses_what_cannot_work(changes, words):
    (problem,) = _problems(manifest(**changes)["spec"])
    assert words in problem
