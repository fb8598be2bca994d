"""A real model passes its gate, a ruined one is held back, and reverting the manifest rolls back."""

import shutil

import pytest

from finetune_cli.manifest.kubectl_yaml import read_documents
from tests.support.environment import ROOT, real_model

pytestmark = pytest.mark.scenario(name="gate")

WALKTHROUGH = ROOT / "examples/walkthrough"


def test_only_a_good_run_takes_the_alias_and_a_revert_takes_it_back(project):
    shutil.copytree(real_model(), project.disk / "smol")
    shutil.copy(WALKTHROUGH / "tickets.csv", project.disk)
    (body,) = read_documents(str(WALKTHROUGH / "job.yaml"))
    spec, latest = body["spec"], project.disk / "runs/latest"
    spec["model"]["uri"], spec["dataset"]["uri"] = "pvc://disk/smol", "pvc://disk/tickets.csv"
    spec["output"]["uri"], spec["training"] = "pvc://disk/runs", None

    def ends_as(phase, reason):
        status = job.reaches(phase, reason, seconds=1200)
        print(project.kubectl("get", "ftj").stdout, status["message"], *status["result"]["scores"], sep="\n")
        return status

    job = project.start("tickets", **spec)
    ends_as("Succeeded", "Completed")
    good, first = job.folder(), job.manifest
    assert latest.resolve() == good

    job.edit(training={"learningRate": 0.1, "epochs": 1})
    job.wait(lambda now: now["reason"] == "Evaluating" and now["progress"].get("answers"))
    project.evict(job.pods()[0]["metadata"]["name"])
    run = ends_as("Failed", "GateFailed")["run"]
    assert (run["disruptions"], run["failures"], run["attempt"], run["lostSteps"]) == (1, 0, 2, 0)
    assert latest.resolve() == good
    assert not (job.folder() / "model").exists()

    job.edit(evaluation={"gate": [{"metric": "json/fields/team", "atLeast": 0}]})
    assert ends_as("Succeeded", "Completed")["run"]["attempt"] == 2
    assert latest.resolve() == job.folder() != good

    job.edit(**first["spec"] | {"training": None})
    assert ends_as("Succeeded", "Adopted")["run"]["attempt"] == 0
    assert latest.resolve() == good
