import json
import os
import subprocess
import sys

import pytest

from tests.support.servers import free_port
from tests.support.watched_jobs import RESULT, job, write_kubeconfig

VERSION = "client.authentication.k8s.io/v1"


def plugin(folder, script):
    (folder / "plugin").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "plugin").chmod(0o755)
    return {"exec": {"apiVersion": VERSION, "command": "./plugin"}}


def test_the_other_commands_start_without_the_kubernetes_client():
    program = "import sys, finetune_cli.app; print(sorted({'kubernetes', 'aiohttp'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("arguments", "namespace"),
    [
        ("resume job", "team"),
        ("resume finetunejob.finetune.dev/job -n third", "third"),
        ("-n third resume job", "third"),
        ("resume job --context second", "other"),
        ("--context second resume job", "other"),
        ("resume job --kubeconfig {second}", "other"),
    ],
)
def test_the_namespace_and_the_context_are_chosen_as_by_kubectl(
    api, command, tmp_path, monkeypatch, arguments, namespace
):
    second = write_kubeconfig(tmp_path / "second", api.url, {"token": api.token}, "second", "other")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join([str(tmp_path / "absent"), os.environ["KUBECONFIG"], second]))
    api.put("finetunejobs", job() | {"metadata": {"name": "job", "namespace": namespace}})
    assert command(*arguments.format(second=second).split()) == (0, "job is not suspended; it is Running.\n", "")


def test_an_exec_plugin_is_run_again_when_its_token_is_refused(api, command, tmp_path):
    for name, token in (("now", "run-out"), ("next", api.token)):
        credential = {"apiVersion": VERSION, "kind": "ExecCredential", "status": {"token": token}}
        (tmp_path / name).write_text(json.dumps(credential))
    write_kubeconfig(tmp_path / "config", api.url, plugin(tmp_path, "cat now; cp next now"))
    api.put("finetunejobs", job("Succeeded", result=RESULT))
    assert command("watch", "job")[0] == 0


def test_each_mistake_is_one_message_with_its_cure_and_no_credential(api, command, tmp_path):
    def refusal(*arguments, code=1):
        found, output, error = command(*arguments)
        assert (found, output) == (code, "")
        assert "private" not in error
        return error

    api.put("finetunejobs", job())
    assert "no FineTuneJob jobb in the namespace team. Did you mean job?" in refusal("watch", "jobb")
    assert "no context there. Pass --context with one of: here." in refusal("logs", "job", "--context", "there")
    assert "no kubeconfig at /absent" in refusal("resume", "job", "--kubeconfig", "/absent")
    assert "no job's name" in refusal("watch", "../secrets/job", code=2)
    assert "no namespace's name" in refusal("watch", "job", "-n", "a/b", code=2)
    assert "validate uses no cluster" in refusal("-n", "team", "validate", "file", code=2)
    api.refusals["PATCH", "finetunejobs"] = 403
    assert "cannot PATCH finetunejobs. Ask the cluster's admin" in refusal("suspend", "job")

    config = tmp_path / "config"
    write_kubeconfig(config, api.url, {"token": "private"})
    assert "does not accept the kubeconfig's credentials" in refusal("watch", "job")
    write_kubeconfig(config, api.url, plugin(tmp_path, "echo session over >&2; exit 3"))
    assert "context here failed: exec: process returned 3. session over" in refusal("watch", "job")
    write_kubeconfig(config, f"http://127.0.0.1:{free_port('127.0.0.1')}", {"token": "private"})
    assert "does not answer" in refusal("watch", "job")
    write_kubeconfig(config, None, {"token": "private"})
    assert "kubectl config view" in refusal("watch", "job")
    config.write_text("users: [token: private")
    assert "is no complete kubeconfig" in refusal("watch", "job")
