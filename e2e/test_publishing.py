import pytest

from e2e.support.kubectl import eventually, plain_pod


@pytest.mark.long
def test_a_job_waits_for_anothers_merged_model_and_an_edit_publishes_again_without_training(project):
    second = project.start("second", model={"uri": "job://first"}, lora={})
    assert "does not exist" in second.reaches("Pending", "WaitingForJob")["message"]
    first = project.start("first", lora={}, output={"merge": True})

    first.reaches("Publishing")
    eventually(lambda: first.pods() == [], 30)
    status = first.reaches("Succeeded", "Completed")
    assert status["result"]["uri"] == f"{status['run']['uri']}/model"

    first.edit(output={"alias": "latest"})
    assert first.reaches("Succeeded")["run"]["attempt"] == 1
    assert (project.disk / "runs/latest").resolve() == first.folder()
    assert second.reaches("Succeeded")["result"]["trainLoss"] < status["result"]["trainLoss"]
    eventually(lambda: first.children() == [], 30)


@pytest.mark.long
def test_a_server_that_mounts_the_alias_first_does_not_keep_a_run_from_taking_it(project):
    server = plain_pod("server", ["sleep", "3600"], claim="disk")
    server["spec"]["containers"][0]["volumeMounts"][0]["subPath"] = "own/served/model"
    project.apply(server)
    project.kubectl("wait", "--for=condition=Ready", "pod/server", "--timeout=120s")
    assert (project.disk / "own/served/model").is_dir()

    job = project.start("served", output={"uri": "pvc://disk/own", "alias": "served"})
    job.reaches("Succeeded")
    assert (project.disk / "own/served").resolve() == job.folder()
