"""What the operator does about rows that are too long, and about two runs that have one hash."""

import json

from finetune_api.identity import changed_defaults, folder_suffixes
from finetune_api.quantities import GIB
from finetune_api.status.reports import Outcome
from tests.operator.model_cluster import SUCCEEDED, ModelCluster, stopped
from tests.support.published_shapes import llama_facts

FORMER = {"dataset": {"maxLength": 2048}}


def job_json(cluster):
    return json.loads([each for each in cluster.bodies if each["kind"] == "ConfigMap"][-1]["data"]["job.json"])


def with_a_long_row(**compute):
    cluster = ModelCluster(lora={}, compute=compute)
    facts = llama_facts("Llama-3.1-8B", cluster.observe().job.spec)
    cluster.facts = facts.model_copy(update={"longest_row": 120_000, "lowest_row_limit": 900})
    return cluster


def test_with_a_known_device_prepare_drops_the_long_row_before_any_is_claimed():
    cluster = with_a_long_row(deviceMemory="24Gi").prepare()
    assert (cluster.settle().phase, cluster.status.run.attempt) == ("Preparing", 0)
    assert 900 < job_json(cluster)["rowLimit"] < 120_000
    cluster.facts = cluster.facts.model_copy(update={"longest_row": 900, "lowest_row_limit": None})
    cluster.train()
    assert not cluster.status.plan.doubtful


def test_an_unknown_device_is_measured_first():
    cluster = with_a_long_row()
    cluster.end(cluster.train()[0], Outcome(kind="Measured", device_bytes=24 * GIB))
    assert cluster.settle().phase == "Preparing"
    assert 900 < job_json(cluster)["rowLimit"] < 120_000


def test_a_run_with_a_checkpoint_loses_no_row_to_a_smaller_device():
    cluster = with_a_long_row()
    cluster.end(cluster.train()[0], stopped(5))
    cluster.end(cluster.train()[0], Outcome(kind="Measured", device_bytes=24 * GIB))
    assert (cluster.settle().reason, cluster.status.ledger.row_limit) == ("DoesNotFit", None)


def finished(**changes):
    cluster = ModelCluster(**changes)
    cluster.end(cluster.train()[0], SUCCEEDED)
    assert cluster.settle().phase == "Succeeded"
    return cluster


def test_writing_the_former_default_has_prepare_look_and_the_status_follow_it_to_another_folder():
    cluster = finished()
    first = cluster.status.run
    cluster.edit(**FORMER)
    assert (cluster.settle().phase, cluster.status.run.name) == ("Preparing", first.name)
    suffix = folder_suffixes(changed_defaults(cluster.observe().job.spec))["dataset.maxLength"]
    cluster.end(cluster.current_pods()[0], Outcome(kind="Prepared", folder_suffix=suffix))
    cluster.end(cluster.train()[0], SUCCEEDED)
    assert job_json(cluster)["runName"] == first.name + suffix
    assert cluster.settle().result.uri == f"{first.uri}{suffix}/model"


def test_a_pod_cannot_send_the_run_to_any_other_folder():
    cluster = ModelCluster()
    name = cluster.settle().run.name
    cluster.end(cluster.current_pods()[0], Outcome(kind="Prepared", folder_suffix="-0000"))
    assert (cluster.settle().reason, cluster.status.run.name) == ("OutputConflict", name)


def test_a_stored_job_that_has_the_former_default_written_is_left_alone():
    cluster = finished(**FORMER)
    cluster.status.ledger.changed_defaults = {}
    assert (cluster.settle().phase, cluster.status.ledger.run_number) == ("Succeeded", 1)
