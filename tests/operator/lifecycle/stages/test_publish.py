from dataclasses import replace

import pytest

from finetune_api.quantities import GIB
from finetune_api.status.reports import AgentState, Outcome, Result, Transfer
from tests.operator.model_cluster import SUCCEEDED, ModelCluster, failure

MERGED = Outcome(kind="Succeeded", result=Result(uri="model", steps=10, train_loss=1, registered_version="3"))


@pytest.fixture
def publishing():
    cluster = ModelCluster(lora={}, output={"merge": True}, backoffLimit=1, maxRunSeconds=100)
    cluster.end(cluster.train()[0], SUCCEEDED)
    assert cluster.settle().phase == "Publishing"
    return cluster


def publish(cluster, outcome):
    cluster.now += 1000
    cluster.settle()
    (pod,) = cluster.pods.values()
    assert pod.devices == 0
    cluster.end(pod, outcome)
    return cluster.settle()


def test_a_job_succeeds_only_once_it_has_published(publishing):
    assert publishing.status.result.uri.endswith("/adapter")
    status = publish(publishing, MERGED)
    assert (status.phase, status.result.registered_version) == ("Succeeded", "3")
    assert status.result.uri.endswith("/model")


@pytest.mark.parametrize(("merge", "cause"), [(True, None), (False, "uses DoRA")], ids=["on request", "for servers"])
def test_the_publish_pod_has_room_for_the_merge(merge, cause):
    cluster = ModelCluster(lora={}, output={"merge": merge})
    cluster.facts = cluster.facts.model_copy(update={"merge_bytes": 10 * GIB, "needs_merging": cause})
    cluster.end(cluster.train()[0], SUCCEEDED)
    assert cluster.settle().phase == "Publishing"
    resources = cluster.bodies[-1]["spec"]["template"]["spec"]["containers"][0]["resources"]
    assert (resources["requests"]["memory"], resources["limits"]["memory"]) == ("11Gi", "14Gi")


def test_the_publish_pod_has_room_for_the_largest_export_and_alone_with_prepare_gets_the_registrys_secret():
    image = {"repository": "registry.example.com/team/support", "secret": {"name": "push"}}
    cluster = ModelCluster(output={"exports": [{"format": "gguf"}], "image": image})
    sizes = {"parameters": GIB, "layers": 32, "hidden_size": 1024, "longest_row": 100}
    cluster.facts = cluster.facts.model_copy(update=sizes)
    cluster.end(cluster.train()[0], SUCCEEDED)
    assert cluster.settle().phase == "Publishing"
    prepare, attempt, publish = (each["spec"]["containers"][0] for each in cluster.templates.values())
    assert publish["resources"]["requests"] == {"cpu": "1", "memory": "4Gi"}  # with 2 for f16, and 1 for its cache
    assert [".dockerconfigjson" in str(each["env"]) for each in (prepare, attempt, publish)] == [True, False, True]


def test_a_failed_publication_is_retried_without_training_again(publishing):
    assert publish(publishing, failure("PublishFailed")).phase == "Publishing"
    assert "The trained weights are safe" in publish(publishing, failure("PublishFailed")).message
    publishing.edit(secrets={"mlflow": {"name": "right"}})
    status = publish(publishing, MERGED)
    assert (status.phase, status.run.attempt, status.run.failures, status.ledger.prepares) == ("Succeeded", 1, 0, 1)


@pytest.mark.parametrize(
    ("edit", "phase"),
    [
        ({"output": {"alias": "latest"}}, "Publishing"),
        ({"output": {"hub": {"repo": "a/b"}}}, "Publishing"),
        ({"reporting": {"mlflow": {"uri": "http://m"}}}, "Publishing"),
        ({"reporting": {"everySteps": 1}, "compute": {"nodes": 2}}, "Succeeded"),
    ],
)
def test_after_success_only_an_edit_of_publishing_does_anything(publishing, edit, phase):
    publish(publishing, MERGED)
    publishing.edit(**edit)
    assert publishing.settle().phase == phase


def test_an_edit_during_publishing_is_published_too_and_one_during_training_restarts_nothing(publishing):
    publishing.edit(output={"alias": "latest"})
    publishing.end(publishing.current_pods()[0], failure("AccessDenied"))  # of the earlier spec
    assert (publish(publishing, MERGED).phase, publishing.status.ledger.publishes) == ("Succeeded", 2)
    training = ModelCluster()
    training.train()
    training.edit(output={"alias": "latest"})
    assert training.settle().run.attempt == 1


def test_a_tracker_that_was_not_reached_is_named_and_fails_nothing(publishing):
    status = publish(publishing, MERGED.model_copy(update={"unreached_trackers": ["MLflow"]}))
    assert status.phase == "Succeeded"
    assert "MLflow could not be reached" in status.message


def test_a_transfer_shows_as_progress(publishing):
    agent = AgentState(holder="u.1-1", transfer=Transfer(action="saving model", bytes=1, total_bytes=4))
    assert (
        publishing.reconcile(replace(publishing.observe(), agent=agent)).status.display.progress == "saving model 25%"
    )


def test_a_job_takes_anothers_result_once_and_mounts_its_claim(publishing):
    waiting = ModelCluster(model={"uri": "job://first"}, output={"uri": "s3://bucket/out"})
    waiting.jobs["first"] = publishing.observe().job
    waiting.edit(startDeadlineSeconds=5)
    waiting.settle()
    waiting.now += 100
    assert waiting.settle().reason == "WaitingForJob"
    publish(publishing, MERGED)
    waiting.jobs["first"] = publishing.observe().job
    assert waiting.settle().phase == "Preparing"
    waiting.jobs.clear()
    waiting.train()
    for template in waiting.templates.values():
        claims = [each.get("persistentVolumeClaim") for each in template["spec"]["volumes"]]
        assert {"claimName": "models", "readOnly": True} in claims, "or the kubelet gives its files to the fsGroup"


def test_a_job_on_anothers_adapter_waits_for_it_to_be_merged():
    first, second = ModelCluster(lora={}), ModelCluster(model={"uri": "job://first"})
    first.end(first.train()[0], SUCCEEDED)
    first.settle()
    second.jobs["first"] = first.observe().job
    assert "Set output.merge on that job" in second.settle().message
