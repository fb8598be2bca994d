"""Adafactor learns differently from ZeRO's flat shards, so no new run hands it any."""

from finetune_api.status.facts import CheckpointLayout
from finetune_api.validation.optimizers import optimizer_warnings
from tests.operator.model_cluster import ModelCluster
from tests.support.published_shapes import llama_facts


def prepared(model, stage=None, saved=None):
    compute = {"nodes": 4, "devicesPerNode": 8, "deviceMemory": "79Gi"}
    cluster = ModelCluster(training={"optimizer": "adafactor"}, compute=compute, deepspeed={"stage": stage})
    cluster.facts = llama_facts(model, cluster.observe().job.spec).model_copy(update={"checkpoint_layout": saved})
    return cluster.prepare()


def test_it_is_planned_at_stage_0():
    assert prepared("Llama-3.2-1B").status.plan.stage == 0


def test_a_stage_that_would_shard_it_is_refused():
    status = prepared("Llama-3.2-1B", stage=1).status
    assert (status.phase, status.reason) == ("Failed", "InvalidSpec")
    assert "adafactor works on whole matrices, but deepspeed asks for ZeRO stage 1" in status.message


def test_a_model_that_fits_only_in_shards_is_refused_with_the_optimizer_that_would_fit():
    status = prepared("Llama-3.1-70B").status
    assert (status.phase, status.reason) == ("Failed", "DoesNotFit")
    assert "training.optimizer adamw" in status.message


def test_a_run_that_has_saved_shards_goes_on_with_a_warning():
    cluster = prepared("Llama-3.2-1B", stage=1, saved=CheckpointLayout(stage=1, devices=32))
    assert cluster.status.plan.stage == 1
    assert [each.reason for each in optimizer_warnings(cluster.observe().job.spec, cluster.status.plan)] == [
        "OptimizerSharded"
    ]
