"""What the real API server makes of a manifest, and what the operator may do."""

import json
import subprocess
import sys

import pytest

from e2e.support.kubectl import OPERATOR_NAMESPACE, kubectl
from finetune_cli.manifest.kubectl_yaml import read_documents
from tests.support.verdicts import ACCEPTED, REFUSED, manifest_text


@pytest.mark.parametrize("line", ACCEPTED)
def test_kubectl_and_the_command_read_the_same_values(project, tmp_path, line):
    path = tmp_path / "job.yaml"
    path.write_text(manifest_text(line))
    stored = json.loads(project.kubectl("apply", "--dry-run=server", "-f", path, "-o", "json").stdout)
    assert stored["spec"] == read_documents(str(path))[0]["spec"]


@pytest.mark.parametrize("line", REFUSED)
def test_mistakes_are_refused_at_apply(project, line):
    answer = project.kubectl("apply", "--dry-run=server", "-f", "-", body=manifest_text(line), check=False)
    assert "invalid" in answer.stderr or "unknown field" in answer.stderr


@pytest.mark.parametrize("side", ["false", "true"])
def test_lora_with_nothing_after_it_does_not_train_every_weight(project, side):
    project.kubectl("apply", f"--server-side={side}", "-f", "-", body=manifest_text("lora:", name=f"lora-{side}"))
    project.kubectl("wait", "--for=condition=Failed", f"ftj/lora-{side}")
    assert "lora: {}" in project.get("ftj", f"lora-{side}")["status"]["message"]


def test_rendered_objects_are_valid_and_pass_the_restricted_level(project):
    command = [sys.executable, "-m", "finetune_cli.app", "render", "-"]
    text = manifest_text("compute: {nodes: 2}")
    rendered = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    kubectl("label", "namespace", project.namespace, "pod-security.kubernetes.io/warn=restricted")
    body = rendered.replace("namespace: default", f"namespace: {project.namespace}")
    assert project.kubectl("create", "--dry-run=server", "-f", "-", body=body).stderr == ""


def test_kubectl_explains_a_field(project):
    assert "optimizer step" in kubectl("explain", "ftj.spec.training.globalBatchSize").stdout


@pytest.mark.parametrize("action", ["get secrets", "list secrets", "patch finetunejobs", "create pods", "patch nodes"])
def test_the_operator_may_not(action):
    account = f"system:serviceaccount:{OPERATOR_NAMESPACE}:finetune"
    assert kubectl("auth", "can-i", *action.split(), "-A", f"--as={account}", check=False).stdout == "no\n"
