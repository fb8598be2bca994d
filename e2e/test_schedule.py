"""A scheduled job with its followers. The Deployment is real; of KServe there is only a CRD, with no controller."""

import pytest

from e2e.support.controllers import install_open_crd
from e2e.support.kubectl import eventually, kill_operator, kubectl, plain_pod
from e2e.support.project import Project

SERVING = 'test -f "/disk/$MODEL_PATH/config.json" && echo "$MODEL_PATH" && exec sleep 3600'
FROM_THE_ANNOTATION = {"fieldRef": {"fieldPath": "metadata.annotations['finetune.dev/model-path']"}}


def deployment(name, follows, replicas=1):
    pod = plain_pod(name, ["sh", "-c", SERVING], claim="disk", restartPolicy="Always")
    pod["spec"]["containers"][0]["env"].append({"name": "MODEL_PATH", "valueFrom": FROM_THE_ANNOTATION})
    labels = pod["metadata"]["labels"]
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod["spec"]}}
    metadata = {"name": name, "labels": {"finetune.dev/follows": follows} if follows else {}}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec | {"replicas": replicas}}


def served(project):
    """The paths that the server's pods have opened."""
    return project.kubectl("logs", "-l", "app=server", check=False).stdout.split()


def test_followers_are_moved_by_their_label_alone(project):
    install_open_crd("serving.kserve.io/v1beta1", "InferenceService", "inferenceservices")
    metadata = {"name": "service", "labels": {"finetune.dev/follows": "once"}}
    model = {"modelFormat": {"name": "huggingface"}, "storageUri": "hf://org/base"}
    kind = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService"}
    project.apply(kind | {"metadata": metadata, "spec": {"predictor": {"model": model}}})
    project.apply(deployment("idle", "once", replicas=0))
    project.apply(deployment("unasked", None, replicas=0))
    elsewhere = f"{project.namespace}-other"
    kubectl("create", "namespace", elsewhere)
    kubectl("-n", elsewhere, "apply", "-f", "-", body=deployment("idle", "once", replicas=0))

    job = project.start("once", schedule="@yearly", timeZone="Europe/Berlin")
    status = job.reaches("Succeeded")
    assert status["nextRunTime"].endswith("-12-31T23:00:00Z")
    eventually(lambda: [each.get("run") for each in job.status()["followers"]] == [status["run"]["name"]] * 2, 30)
    assert project.get("inferenceservice", "service")["spec"]["predictor"]["model"] == model | {
        "storageUri": status["result"]["uri"]
    }
    assert project.get("deployment", "idle")["spec"]["template"]["metadata"]["annotations"] == {
        "finetune.dev/run": status["run"]["name"],
        "finetune.dev/model-uri": status["result"]["uri"],
        "finetune.dev/model-path": f"runs/{status['run']['name']}/model",
    }
    assert project.get("deployment", "unasked")["metadata"]["generation"] == 1
    assert kubectl("-n", elsewhere, "get", "deployment/idle", "-o", "jsonpath={.metadata.generation}").stdout == "1"
    project.kubectl("label", "deployment/idle", "inferenceservice/service", "finetune.dev/follows-")
    eventually(lambda: "followers" not in job.status(), 30)
    kubectl("delete", "namespace", elsewhere, "--wait=false")


@pytest.mark.long
def test_new_rows_roll_the_server_and_a_bad_night_does_not_and_old_runs_go(inputs):
    project = Project(inputs)
    rows, runs = project.disk / "train.jsonl", project.disk / "runs"
    good = rows.read_text()

    def folders():
        return {each.name for each in runs.iterdir() if each.is_dir() and not each.is_symlink()} - {".aliases"}

    def serves(status):
        eventually(lambda: served(project) == [f"runs/{status['run']['name']}/model"], 120, job.describe)
        eventually(lambda: job.status()["followers"][0]["ready"], 60, job.describe)

    project.apply(deployment("server", "nightly"))
    job = project.start("nightly", schedule="* * * * *", output={"alias": "latest", "keepRuns": 1})
    serves(first := job.reaches("Succeeded"))
    eventually(lambda: "InputsUnchanged" in [each["reason"] for each in job.events()], 150, job.describe)
    assert (folders(), job.status()["run"]["attempt"]) == ({first["run"]["name"]}, 1)

    rows.write_text("no rows at all\n")
    eventually(lambda: job.status()["reason"] == "InvalidDataset", 300, job.describe)
    assert job.status()["published"] == first["published"]
    serves(first)

    rows.write_text(good + good.splitlines()[0] + "\n")
    eventually(lambda: job.status()["phase"] == "Running", 300, job.describe)
    kill_operator()
    serves(second := job.reaches("Succeeded"))
    assert folders() == {first["run"]["name"], second["run"]["name"]}  # the server had the first until then

    project.kubectl("delete", "ftj", "nightly")
    project.apply(job.manifest | {"spec": job.manifest["spec"] | {"schedule": "@yearly"}})
    again = job.reaches("Succeeded", "Adopted")
    assert folders() == {again["run"]["name"]} == {second["run"]["name"]}
    assert job.stored()["metadata"]["generation"] == 1
    assert project.get("deployment", "server")["metadata"]["generation"] == 3
    project.remove()
