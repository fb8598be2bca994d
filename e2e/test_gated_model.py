import shutil

import pytest

from e2e.support.kubectl import OPERATOR_NAMESPACE, eventually, kubectl
from tests.support.specs import env

TOKEN = "hf_onlyTheSecretMayHoldThis"


@pytest.mark.long
def test_a_gated_model_needs_the_secret_and_the_token_shows_nowhere(project):
    repository = shutil.copytree(project.disk / "faulty", project.disk / "hub/models/org/gated")
    (repository / ".gated").write_text(TOKEN)
    hub = project.start_hub()
    project.kubectl("create", "secret", "generic", "hf", f"--from-literal=token={TOKEN}\n")  # as `echo` leaves it
    # The first attempt crashes with the token in its error's text.
    job = project.start_faulty("gated", variables={"HF_ENDPOINT": hub}, lora={})
    job.edit(model={"uri": "hf://org/gated"})
    (job.cues / "fault").write_text("crash:0:4")  # later than any pass of the transforms' proof

    status = job.reaches("Failed", "AccessDenied")
    assert "secrets.huggingFace" in status["message"]
    assert status["run"]["attempt"] == 0

    job.edit(secrets={"huggingFace": {"name": "hf"}}, env=job.manifest["spec"]["env"] + env(UNUSED=1))
    job.reaches("Running")
    objects = project.kubectl("get", "pods,statefulsets,configmaps,services", "-o", "yaml").stdout
    pod = eventually(job.pods)[0]["metadata"]["name"]
    pod_log = project.kubectl("logs", "--follow", pod).stdout
    status = job.reaches("Succeeded")

    assert "on purpose ***" in status["lastFailure"]["message"]
    assert "on purpose ***" in pod_log
    assert '"base_model_name_or_path": "org/gated"' in (job.folder() / "adapter/adapter_config.json").read_text()
    for text in (
        objects,
        pod_log,
        project.kubectl("get", "ftj,events", "-o", "yaml").stdout,
        kubectl("-n", OPERATOR_NAMESPACE, "logs", "deployment/finetune").stdout,
        *(path.read_text(errors="replace") for path in job.folder().rglob("*") if path.is_file()),
    ):
        assert TOKEN not in text
