"""Servers that follow a job, on the model of a cluster."""

import pytest

from finetune_api.status.reports import ExportResult, Outcome
from tests.operator.model_cluster import SUCCEEDED
from tests.operator.nightly_cluster import BAD, NightlyCluster


def published(uri="pvc://models/support", **changes):
    cluster = NightlyCluster(**{"output": {"uri": uri, "keepRuns": 1}} | changes)
    cluster.run()
    return cluster


def annotations(cluster, name="server"):
    return cluster.followers[name]["spec"]["template"]["metadata"]["annotations"]


def service(cluster, uri="s3://elsewhere/base"):
    cluster.add_follower("service", "InferenceService", predictor={"model": {"storageUri": uri}})
    (status,) = cluster.settle().followers
    return cluster.followers["service"]["spec"]["predictor"]["model"]["storageUri"], status


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_follower_rolls_to_each_published_run_and_stays_on_a_bad_night(kind):
    cluster = NightlyCluster(output={"uri": "pvc://models/support/", "alias": "latest"})
    cluster.add_follower("server", kind)
    assert cluster.settle().followers[0].to_json() == {"kind": kind, "name": "server", "ready": False}
    first = cluster.run().run.name
    assert annotations(cluster) == {
        "theirs": "kept",
        "finetune.dev/run": first,
        "finetune.dev/model-uri": f"pvc://models/support/{first}/model",
        "finetune.dev/model-path": f"support/{first}/model",
        "finetune.dev/export-path": None,
    }
    assert not cluster.status.followers[0].ready
    cluster.roll_out("server")
    assert cluster.settle().followers[0].to_json() == {"kind": kind, "name": "server", "run": first, "ready": True}

    cluster.night("bad rows", publish=BAD)
    assert (cluster.followers["server"]["metadata"]["generation"], cluster.status.followers[0].ready) == (2, True)
    cluster.night("better rows")
    assert annotations(cluster)["finetune.dev/run"] == cluster.status.run.name != first
    assert [each.reason for each in cluster.events].count("FollowerMoved") == 2


def test_an_edit_back_to_an_earlier_run_moves_it_back_and_a_run_under_way_moves_nothing():
    cluster = published(schedule=None)
    cluster.add_follower("server")
    first = cluster.status.run.name
    cluster.edit(trigger="again")
    cluster.settle()
    assert annotations(cluster)["finetune.dev/run"] == first
    assert cluster.run().run.name == annotations(cluster)["finetune.dev/run"] != first
    cluster.edit(trigger=None)
    cluster.run()
    assert annotations(cluster)["finetune.dev/run"] == first


def test_a_run_that_fails_a_later_gate_keeps_its_followers_and_gets_no_new_one():
    cluster = published(schedule=None)
    cluster.add_follower("server")
    name = cluster.settle().run.name
    cluster.edit(output={"alias": "latest"})
    assert cluster.run(publish=BAD).published is None
    cluster.add_follower("new")
    assert [each.run for each in cluster.settle().followers] == [None, name]
    assert "has failed its gate, so none is published" in cluster.status.followers[1].message


def test_a_follower_whose_pods_read_an_exports_path_is_not_moved_to_a_run_without_one():
    cluster = published()
    variable = {"valueFrom": {"fieldRef": {"fieldPath": "metadata.annotations['finetune.dev/export-path']"}}}
    cluster.add_follower("server", replicas=2, template={"spec": {"containers": [{"env": [variable]}]}})
    (status,) = cluster.settle().followers
    assert (status.run, status.message.endswith("has no value for. Set output.exports.")) == (None, True)


def test_an_adapter_that_servers_cannot_load_is_followed_as_its_merged_model():
    cluster = NightlyCluster(lora={}, output={"uri": "s3://models/support", "alias": "latest"})
    cluster.add_follower("server")
    cluster.run(publish=Outcome(kind="Succeeded", result=SUCCEEDED.result.model_copy(update={"also_merged": True})))
    assert cluster.status.result.uri.endswith("/adapter")
    assert annotations(cluster)["finetune.dev/model-uri"] == f"{cluster.status.run.uri}/model"
    assert annotations(cluster)["finetune.dev/model-path"] is None


@pytest.mark.parametrize(
    ("output", "before", "wanted"),
    [
        ("pvc://models/a", None, "pvc://models/a/{}/model"),
        ("s3://models/a", None, "s3://models/a/{}/model/"),
        (
            "az://models/a",
            "https://us.blob.core.windows.net/base",
            "https://us.blob.core.windows.net/models/a/{}/model/",
        ),
    ],
)
def test_an_inference_service_gets_a_uri_that_kserve_reads(output, before, wanted):
    cluster = published(output)
    uri, status = service(cluster, before)
    assert (uri, status.run, status.ready) == (wanted.format(cluster.status.run.name), cluster.status.run.name, False)
    cluster.roll_out("service", modelStatus={"transitionStatus": "InProgress"})
    assert not cluster.settle().followers[0].ready
    cluster.roll_out("service")
    assert cluster.settle().followers[0].ready


@pytest.mark.parametrize(
    ("changes", "cure"),
    [({"lora": {}}, "Set output.merge"), ({"uri": "az://models/a"}, "<account>"), ({"uri": "/data"}, "or a bucket")],
)
def test_an_inference_service_that_cannot_load_the_run_is_left_alone(changes, cure):
    cluster = published(**changes)
    uri, status = service(cluster)
    assert (uri, cluster.status.phase) == ("s3://elsewhere/base", "Succeeded")
    assert cure in status.message


def test_a_refusal_is_shown_once_and_tried_again_and_fails_no_job():
    cluster = published()
    cluster.add_follower("server")
    cluster.follower_refusal = "the webhook is down"
    assert "the webhook is down" in cluster.settle().followers[0].message
    assert (cluster.status.phase, cluster.reconcile().needs_resync) == ("Succeeded", True)
    assert [each.reason for each in cluster.events].count("FollowerStuck") == 1
    cluster.follower_refusal = None
    assert cluster.settle().followers[0].message is None
    del cluster.followers["server"]
    assert cluster.settle().followers is None


def test_the_runs_that_a_stuck_rollout_or_another_job_uses_are_needed():
    cluster = published()
    cluster.add_follower("server")
    names = [cluster.settle().run.name]
    cluster.roll_out("server")
    cluster.around["uris_of_other_jobs"] = {"pvc://models/support/their-base/model", "pvc://models/support-2/other"}
    for night in range(3):
        cluster.night(f"rows {night}")
        assert cluster.job_file()["neededRuns"] == sorted([*names, "their-base"])
        names.append(cluster.status.run.name)
    stuck = [{"type": "Progressing", "status": "False", "message": "It has timed out progressing."}]
    cluster.roll_out("server", updatedReplicas=1, conditions=stuck)
    assert cluster.settle().followers[0].message == "It has timed out progressing."

    cluster.roll_out("server")
    cluster.night("more rows")
    assert cluster.job_file()["neededRuns"] == sorted([names[-1], "their-base"])
    cluster.around["uris_of_other_jobs"] = None
    cluster.night("yet more rows")
    assert "neededRuns" not in cluster.job_file()


def test_a_follower_is_told_the_export_that_passed_wherever_its_pod_says_it_is():
    tried = [
        ExportResult(format="gguf", quantization="q4_k_m", passed=False),
        ExportResult(format="gguf", quantization="q8_0", passed=True, uri="pvc://another/place"),
    ]
    cluster = NightlyCluster(output={"uri": "pvc://models/support", "exports": [{"format": "gguf"}]})
    cluster.add_follower("server", "Deployment")
    exported = SUCCEEDED.model_copy(update={"result": SUCCEEDED.result.model_copy(update={"exports": tried})})
    run = cluster.run(publish=exported).run.name
    assert annotations(cluster)["finetune.dev/export-path"] == f"support/{run}/exports/gguf-q8_0"
