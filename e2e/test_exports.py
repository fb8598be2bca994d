"""A GGUF export, made in the trainer's image, reaches a server through a claim and through a registry."""

import pytest

from e2e.support.kubectl import RESTRICTED_CONTAINER, eventually
from e2e.support.llama_deployment import ask, client_of, llama_pod, start_follower
from tests.support import colours

pytestmark = pytest.mark.long


def test_an_export_is_served_from_its_claim_and_from_its_image_with_the_scores_in_the_status(project, registry):
    colours.build_convertible_model(project.disk / "colours")
    rows, follower = colours.write_colours(project.disk), start_follower(project, "colours")
    image = {
        "repository": f"{registry.address}:{registry.port}/team/colours",
        "of": "gguf",
        "secret": {"name": "wrong"},
    }
    job = project.start(
        "colours",
        model={"uri": "pvc://disk/colours"},
        dataset={"systemPrompt": "Name the colour.", "eval": {"uri": "pvc://disk/eval.jsonl", "overlap": "keep"}},
        training=colours.TRAINING,
        evaluation={"scorers": [{"type": "exactMatch"}], "gate": [{"metric": "exactMatch", "atLeast": 0.9}]},
        output={"exports": [{"format": "gguf"}], "image": image},
    )
    assert job.reaches("Failed", "AccessDenied")["run"]["attempt"] == 0
    job.edit(output={"image": {"secret": {"name": "push"}}})
    result = job.reaches("Succeeded")["result"]
    (export,) = result["exports"]
    assert export["uri"] == f"{job.status()['run']['uri']}/exports/gguf-q4_k_m"

    pod = llama_pod("pulled", "/shared/model.gguf")
    mounts = [{"name": "shared", "mountPath": "/shared"}]
    copy = {"name": "model", "image": result["image"], "command": ["cp", "-R", "/models/.", "/shared"]}
    pod["spec"]["initContainers"] = [copy | {"volumeMounts": mounts, "securityContext": RESTRICTED_CONTAINER}]
    pod["spec"]["containers"][0]["volumeMounts"] = mounts
    pod["spec"] |= {"volumes": [{"name": "shared", "emptyDir": {}}], "imagePullSecrets": [{"name": "push"}]}
    project.apply(pod)
    project.kubectl("wait", "--for=condition=Ready", "pod/pulled", "--timeout=90s")
    eventually(lambda: job.status()["followers"][0]["ready"], 90, job.describe)
    for client in (client_of(project.get("pod", "pulled")["status"]["podIP"]), follower):
        right = sum(ask(client, row["prompt"]) == row["completion"] for row in rows)
        assert right / len(rows) == pytest.approx(export["scores"][0]["tuned"])
