"""From the device's size to the plan, and from running out of memory to the next one."""

import pytest

from finetune_api.quantities import GIB
from finetune_api.spec import JobSpec
from finetune_api.status.plan import Hardware
from finetune_api.status.reports import Outcome, Report
from finetune_operator.planning.nodes import Node
from tests.operator.model_cluster import ModelCluster, failure, stopped
from tests.support.published_shapes import llama_facts


def cluster_with(model, /, **spec):
    cluster = ModelCluster(**spec)
    cluster.facts = llama_facts(model, JobSpec.model_validate(cluster.spec))
    return cluster


def test_a_job_that_fits_no_device_that_exists_fails_with_no_attempt_and_an_edit_tries_it_again():
    cluster = cluster_with("Llama-2-70b")
    cluster.nodes = [Node("a", {"nvidia.com/gpu.memory": "81559"}, {"nvidia.com/gpu": "8", "memory": "2Ti"})]
    cluster.settle()
    cluster.end(cluster.current_pods()[0], Outcome(kind="Prepared", facts=cluster.facts))
    status = cluster.settle()
    assert (status.phase, status.reason, status.run.attempt) == ("Failed", "DoesNotFit", 0)
    assert "more than any has" in status.message
    cluster.edit(compute={"nodes": 4, "devicesPerNode": 8})
    cluster.train()
    assert (cluster.status.plan.stage, cluster.status.plan.hardware.source) == (3, "nodes")


def card(mebibytes, taints=(), resource="nvidia.com/gpu", **labels):
    labels = {f"nvidia.com/gpu.{key}": value for key, value in {"memory": str(mebibytes), **labels}.items()}
    return Node("a", labels, {resource: "8", "memory": "64Gi"}, taints)


@pytest.mark.parametrize(("measured", "phase"), [(15, "Failed"), (141, "Running")])
def test_nodes_that_are_too_small_give_a_warning_and_only_a_measured_device_refuses(measured, phase):
    cluster = cluster_with("Llama-2-70b", lora={}, model={"quantization": "8bit"})
    cluster.nodes = [card(15360)]
    pod = cluster.train()[0]
    (warning,) = cluster.status.warnings
    assert (warning.reason, "the nodes' labels give 15.0 GiB" in warning.message) == ("MayNotFit", True)
    cluster.end(pod, Outcome(kind="Measured", device_bytes=measured * GIB))
    status = cluster.settle()
    assert (status.phase, status.warnings) == (phase, None)


@pytest.mark.parametrize(
    ("compute", "taints"),
    [
        ({"queue": "h100"}, ()),
        ({"deviceClass": "gpu.nvidia.com"}, ()),
        ({}, ({"key": "team", "value": "other", "effect": "NoSchedule"},)),
    ],
)
def test_nodes_that_the_job_may_not_get_say_nothing_of_its_device(compute, taints):
    cluster = cluster_with("Llama-3.1-8B", lora={}, compute=compute)
    cluster.nodes = [card(15360, taints)]
    assert cluster.prepare().status.plan.hardware == Hardware()


def test_a_plan_from_labels_is_checked_against_the_device_that_the_pod_gets():
    cluster = cluster_with("Llama-3.1-8B", lora={})
    cluster.nodes = [card(23034, ({"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"},))]
    plan = cluster.prepare().status.plan
    assert plan.hardware.source == "nodes"
    assert [plan.valid_for.holds(round(size * GIB)) for size in (15, 22.0, 79)] == [False, True, False]


@pytest.mark.parametrize("resource", ["nvidia.com/gpu", "nvidia.com/gpu.shared"])
def test_a_shared_card_is_planned_as_one_pods_part_even_if_it_measures_whole(resource):
    cluster = cluster_with("Llama-3.2-1B", lora={}, compute={"resourceName": resource})
    cluster.nodes = [card(49152, resource=resource, replicas="6")]
    pod, plan = cluster.train()[0], cluster.status.plan
    assert (plan.hardware.device_bytes, plan.valid_for.holds(48 * GIB)) == (8 * GIB, True)
    cluster.end(pod, stopped(1).model_copy(update={"device_bytes": 48 * GIB}))
    assert cluster.settle().plan.hardware.device_bytes == 8 * GIB


def test_the_first_attempt_measures_a_device_that_nothing_describes():
    cluster = cluster_with("Llama-3.1-8B", lora={}, compute={"nodes": 2})
    pods = cluster.train()
    assert not cluster.status.plan.valid_for.holds(23 * GIB)
    cluster.end(pods[1], Outcome(kind="Measured", device_bytes=23 * GIB))
    cluster.train()
    plan, run = cluster.status.plan, cluster.status.run
    assert (plan.hardware.source, plan.valid_for) == ("attempt", None)
    assert plan.device_memory_bytes < 21 * GIB
    assert (run.attempt, run.failures, run.disruptions) == (2, 0, 0)
    assert "Replanned" in [event.reason for event in cluster.events]


def test_a_device_out_of_memory_gets_leaner_plans_until_none_is_left():
    cluster, peaks = cluster_with("Llama-3.2-1B", compute={"nodes": 2}), []
    while cluster.status.phase != "Failed":
        pod = cluster.train()[0]
        peaks.append(cluster.status.plan.device_memory_bytes)
        cluster.end(pod, failure("DeviceOutOfMemory"))
        cluster.settle()
    assert peaks == sorted(set(peaks), reverse=True)
    assert "The next attempt is leaner: microBatchSize" in next(e.message for e in cluster.events if e.warning)
    assert "No leaner plan is left" in cluster.status.message
    assert cluster.status.run.failures == 0


def test_a_leaner_plan_keeps_the_stage_of_a_checkpoint_that_cannot_move():
    compute = {"nodes": 2, "microBatchSize": 1, "gradientCheckpointing": True}
    cluster = ModelCluster(compute=compute, training={"optimizer": "adamw_8bit"})
    outcome = failure("DeviceOutOfMemory").model_copy(update={"report": Report(latest_checkpoint=3)})
    cluster.end(cluster.train()[0], outcome)
    assert cluster.settle().phase == "Failed"


def test_a_plan_that_was_made_leaner_stays_so_after_an_eviction():
    cluster = cluster_with("Llama-3.1-8B", lora={}, compute={"devicesPerNode": 4})
    while cluster.train() and cluster.status.plan.stage < 3:
        cluster.end(cluster.current_pods()[0], failure("DeviceOutOfMemory"))
    lean = cluster.status.plan
    cluster.end(cluster.current_pods()[0], stopped(5))
    assert cluster.settle().plan == lean


def test_a_pod_out_of_memory_gets_twice_as_much():
    cluster = ModelCluster()
    pod, before = cluster.train()[0], cluster.status.plan.host_memory_bytes
    cluster.end(pod, reason="OOMKilled")
    status = cluster.settle()
    assert (status.plan.host_memory_bytes, status.run.attempt, status.run.failures) == (2 * before, 2, 0)


@pytest.mark.parametrize(("accelerator", "phase"), [("cpu", "Running"), ("nvidia", "Failed")])
def test_a_leaner_plan_helps_a_pod_of_fixed_memory_only_on_a_cpu(accelerator, phase):
    cluster = ModelCluster(compute={"accelerator": accelerator, "memory": "16Gi"})
    cluster.end(cluster.train()[0], reason="OOMKilled")
    assert cluster.settle().phase == phase


def test_a_pod_that_an_offload_fills_is_told_apart_from_its_device():
    cluster = ModelCluster(compute={"memory": "16Gi"}, deepspeed={"offload": "optimizer"})
    cluster.end(cluster.train()[0], reason="OOMKilled")
    status = cluster.settle()
    assert (status.phase, status.reason) == ("Failed", "PodOutOfMemory")
    assert "the host's memory, which offload optimizer fills. Raise compute.memory" in status.message
