"""A run keeps its image, so this operator plans for trainers as old as the first release's."""

import json

import pytest

from finetune_api.capabilities import Capability
from finetune_api.identity import WHAT
from finetune_api.protocol.job_file import Holder, JobFile
from finetune_api.spec import JobSpec
from finetune_api.spec.compute import Compute
from finetune_api.status.facts import CheckpointLayout
from finetune_api.status.plan import Plan
from finetune_api.status.reports import Failure, Outcome
from tests.operator.model_cluster import FACTS, ModelCluster
from tests.support.released import RELEASED, field_paths
from tests.support.specs import manifest

FIELDS = json.loads((RELEASED / "fields.json").read_text())
# What an old trainer skips in the plan, and why no harm comes of that.
NEW_IN_THE_PLAN = {
    "attendsInBlocks": "it is unset unless the trainer's own facts offer it",
    "logitsOnce": "the loss is the same without it",
    **dict.fromkeys(("hardware.shared", "hardware.card", "nodes", "seconds", "deviceSeconds"), "it only describes"),
    **dict.fromkeys(("cost", "forecast", "forecast.basis", "forecast.least", "forecast.most"), "it only describes"),
    "sequenceParallel": "it is 1 without the capability",
}


@pytest.mark.parametrize("field", [{"minNodes": 1}, {"sequenceParallel": 2}])
def test_a_field_that_the_trainer_lacks_is_an_obstacle_until_it_is_removed(field):
    cluster = ModelCluster(compute={"nodes": 2} | field).prepare()
    ((name, value),) = field.items()
    assert (cluster.status.phase, cluster.status.reason) == ("Pending", "TrainerTooOld")
    assert f"compute.{name} is {value}" in cluster.status.message
    assert name not in cluster.bodies[0]["data"]["job.json"], "prepare must be able to read its job, and so to answer"
    cluster.edit(compute={name: None})
    assert len(cluster.train()) == 2


@pytest.mark.parametrize(
    ("capabilities", "optimizer", "words"),
    [
        (None, "adamw", "trainer image resumes on no other"),
        (list(Capability), "adafactor", "optimizer adafactor resumes"),
    ],
)
def test_a_checkpoint_that_cannot_move_says_why(capabilities, optimizer, words):
    cluster = ModelCluster(compute={"nodes": 3}, training={"optimizer": optimizer})
    saved = {"checkpoint_layout": CheckpointLayout(stage=3, devices=2), "capabilities": capabilities}
    cluster.facts = FACTS.model_copy(update=saved)
    assert cluster.prepare().status.reason == "CheckpointLayoutChanged"
    assert words in cluster.status.message


def test_an_image_that_cannot_read_a_field_is_named_and_not_retried():
    cluster = ModelCluster(image="old:1", dataset={"templateArgs": {"a": 1}})
    cluster.settle()
    crash = Failure(reason="Crashed", message=(RELEASED / "unknown-field.txt").read_text().strip())
    cluster.end(cluster.current_pods()[0], Outcome(kind="Failed", failure=crash))
    assert (cluster.settle().phase, cluster.status.reason) == ("Failed", "TrainerTooOld")
    assert "old:1 is too old to read dataset.templateArgs" in cluster.status.message


def test_a_new_field_of_how_a_job_runs_never_reaches_the_trainer():
    """A new field of what is trained begins a new run, which takes the new image.

    An evaluation reaches only prepare and what follows it, and an old prepare ends as TrainerTooOld.
    """
    new = {path for path in field_paths(JobSpec) - set(FIELDS["spec"]) if path.partition(".")[0] not in WHAT}
    assert {path.partition(".")[0] for path in new} == {"compute", "evaluation"}
    every = {name: 1 for name, field in Compute.model_fields.items() if f"compute.{field.alias}" in new}
    spec = JobSpec.model_validate(manifest()["spec"]).with_compute(**every | {"device_class": "a"})
    job = JobFile(name="a", run_name="a", holder=Holder(owner="a", attempt=1), spec=spec)
    assert job.to_json()["spec"]["compute"] == {}


def test_each_new_field_of_the_plan_is_safe_to_skip():
    assert field_paths(Plan) - set(FIELDS["plan"]) == NEW_IN_THE_PLAN.keys()


@pytest.mark.parametrize("name", ["ddp", "zero-3"])
def test_a_released_job_file_is_read_and_written_with_nothing_lost(name):
    released = json.loads((RELEASED / f"{name}.job.json").read_text())
    assert JobFile.model_validate(released).to_json() == released
