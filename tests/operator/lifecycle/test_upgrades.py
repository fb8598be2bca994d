"""This operator meets the jobs that the releases stored, and trainer images of another release."""

import json

import pytest

from finetune_api import VERSION
from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError
from finetune_api.spec import JobSpec
from finetune_api.status.job import JobStatus
from finetune_api.status.plan import Plan
from finetune_api.status.reports import Outcome
from finetune_operator.settings import Settings
from tests.operator.model_cluster import PREPARED, SUCCEEDED, ModelCluster, failure, stopped
from tests.operator.spot_cluster import Spot
from tests.support.released import RELEASED, field_paths

OUR_IMAGES = {variant: f"localhost/finetune-trainer:{VERSION}-{variant}" for variant in ("cpu", "cuda")}
OLD_IMAGE = "localhost/finetune-trainer:0.1.0-cuda"


@pytest.fixture(params=[RELEASED, RELEASED / "second"], ids=["first", "second"])
def release(request):
    return request.param


def stored_job(release, phase):
    return json.loads((release / "stored-jobs.json").read_text())[phase]


def upgraded(release, phase):
    stored, cluster = stored_job(release, phase), ModelCluster()
    cluster.spec, cluster.generation = stored["spec"], stored["generation"]
    if phase == "running":  # the same names and UIDs as the release's pods had
        cluster.train()
    cluster.status = JobStatus.model_validate(stored["status"])
    return cluster


def refusal_by(release):
    return Outcome.model_validate_json((release / "refusal.json").read_text())


def is_within(part, whole):
    if isinstance(part, dict):
        return all(key in whole and is_within(value, whole[key]) for key, value in part.items())
    return part == whole


@pytest.mark.parametrize("phase", ["running", "suspended", "failed", "succeeded"])
def test_a_stored_job_is_read_whole_and_left_alone(release, phase):
    cluster, status = upgraded(release, phase), stored_job(release, phase)["status"]
    del status["ledger"]["images"]  # these two only served to keep a run on its old image
    status["facts"].pop("capabilities", None)
    decision = cluster.reconcile()
    assert is_within(status, decision.status.to_json())
    assert (decision.actions, decision.events) == ([], [])
    assert decision.status.ledger.cpu_image == OUR_IMAGES["cpu"]


def test_no_released_field_of_the_spec_or_the_plan_is_gone():
    fields = json.loads((RELEASED / "fields.json").read_text())
    assert set(fields["spec"]) <= field_paths(JobSpec)
    assert set(fields["plan"]) <= field_paths(Plan)


def test_after_an_eviction_our_prepare_opens_the_run_and_the_next_attempt_has_our_image(release):
    cluster = upgraded(release, "running")
    before = cluster.status
    assert before.run.image == OLD_IMAGE
    cluster.end(cluster.current_pods()[0], stopped(4))
    assert (cluster.settle().phase, cluster.status.checkpoints.latest.step) == ("Preparing", 4)
    assert cluster.pod_spec()["containers"][0]["image"] == OUR_IMAGES["cpu"]
    cluster.train()
    after = cluster.status
    assert cluster.pod_spec()["containers"][0]["image"] == after.run.image == OUR_IMAGES["cuda"]
    assert (after.run.uri, after.run.attempt, after.run.failures) == (before.run.uri, 2, 0)
    assert (after.ledger.what, after.ledger.how) == (before.ledger.what, before.ledger.how)

    cluster.end(cluster.current_pods()[0], stopped(8))
    assert (cluster.settle().phase, cluster.status.ledger.prepares) == ("Running", 2)


def test_a_suspended_job_goes_on_in_its_folder_with_our_image(release):
    cluster = upgraded(release, "suspended")
    uri = cluster.status.run.uri
    cluster.edit(suspend=False)
    cluster.train()
    assert (cluster.status.run.uri, cluster.status.run.image) == (uri, OUR_IMAGES["cuda"])


def test_an_old_attempt_that_finishes_is_published_by_our_image(release):
    cluster = upgraded(release, "running")
    cluster.end(cluster.current_pods()[0], SUCCEEDED)
    assert (cluster.settle().phase, cluster.status.ledger.workload.image) == ("Publishing", OUR_IMAGES["cpu"])
    cluster.end(cluster.current_pods()[0], SUCCEEDED)
    assert cluster.settle().reason == "Completed"


def test_the_answers_of_an_old_attempt_are_checked_by_our_prepare_before_they_are_scored():
    cluster = ModelCluster(dataset={"eval": {"rows": 8}}, evaluation={"scorers": [{"type": "exactMatch"}]})
    cluster.train()
    cluster.status.ledger.prepared_for = None
    for phase in ("Preparing", "Publishing", "Succeeded"):
        cluster.end(cluster.current_pods()[0], SUCCEEDED)
        assert cluster.settle().phase == phase
    assert (cluster.status.reason, cluster.status.run.attempt) == ("Completed", 1)


def test_the_standby_of_an_old_attempt_has_our_image():
    cluster = Spot()
    cluster.train()
    cluster.lose_nodes(2)
    while not (cluster.settle().phase == "Running" and cluster.status.ledger.standby):
        cluster.now += 10
    cluster.status.ledger.workload.image = OLD_IMAGE
    for child in [each for each in cluster.children if "standby" in each.name]:
        cluster.delete_child(child)
    cluster.reconcile()
    assert "standby" in cluster.created[-1]
    assert cluster.pod_spec()["containers"][0]["image"] == OUR_IMAGES["cuda"]


def test_an_old_image_of_a_running_job_is_refused_before_it_claims_a_device_again(release):
    cluster = ModelCluster(image="ours:old")
    pod = cluster.train()[0]
    cluster.status.ledger.prepared_for = None
    cluster.remove(pod.uid)
    assert cluster.settle().ledger.workload.role == "prepare"
    cluster.end(cluster.current_pods()[0], refusal_by(release))
    status = cluster.settle()
    assert (status.phase, status.reason, status.run.attempt, status.run.failures) == (
        "Pending",
        "TrainerMismatch",
        1,
        0,
    )
    assert "ours:old is of another release" in status.message and "Remove image" in status.message
    assert not cluster.pods
    cluster.edit(image=None)
    cluster.train()
    assert cluster.status.run.image == OUR_IMAGES["cuda"]


@pytest.mark.parametrize(
    ("values", "cure"),
    [
        ({"trainerImages": {"cpu": "a:old"}}, "trainerImages"),
        ({"jobDefaults": {"image": "a:old"}}, "jobDefaults.image"),
    ],
)
def test_a_job_waits_for_the_admin_to_replace_an_image_of_another_release(values, cure):
    cluster = ModelCluster()
    cluster.settings = Settings.model_validate(values)
    cluster.settle()
    cluster.end(cluster.current_pods()[0], failure("TrainerMismatch"))
    assert cluster.settle().phase == "Pending" and f"the chart's {cure}" in cluster.status.message
    cluster.settings = Settings()
    cluster.settle()
    cluster.end(cluster.current_pods()[0], PREPARED)
    assert cluster.settle().phase == "Running"


def test_a_trainer_refuses_the_job_file_of_another_release_before_it_reads_the_spec():
    cluster = ModelCluster()
    cluster.settle()
    written = json.loads(cluster.bodies[0]["data"]["job.json"])
    assert JobFile.model_validate(written).release == VERSION
    with pytest.raises(JobError, match=r"the operator of 9\.0\.0") as raised:
        JobFile.model_validate_json(json.dumps(written | {"release": "9.0.0", "spec": {"unknown": 1}}))
    assert raised.value.reason == "TrainerMismatch"
