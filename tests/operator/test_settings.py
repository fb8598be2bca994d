"""What the chart's values do to jobs."""

import pytest
from pydantic import ValidationError

from finetune_operator.job import read_job
from finetune_operator.settings import Settings
from tests.operator.model_cluster import SUCCEEDED, ModelCluster
from tests.support.specs import env, manifest

PEM = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n"


def trained(settings, **changes):
    cluster = ModelCluster(**changes)
    cluster.settings, cluster.labels = Settings.model_validate(settings), {"team": "search", "other": "x"}
    cluster.train()
    return cluster


def test_a_jobs_own_fields_win_and_lists_merge_as_in_a_pod():
    defaults = {
        "compute": {"cpu": 4, "memory": "9Gi"},
        "env": env(PROXY="a", MODE="a"),
        "envFrom": [{"configMapRef": {"name": "theirs"}}],
        "secrets": {"huggingFace": {"name": "shared", "key": "hf"}, "s3": {"name": "aws"}},
    }
    own = {
        "env": env(MODE="b"),
        "envFrom": [{"configMapRef": {"name": "ours"}}],
        "secrets": {"huggingFace": {"name": "mine"}},
    }
    spec = read_job(manifest(compute={"cpu": 2}, **own), defaults).spec
    assert (spec.compute.cpu, spec.compute.memory) == (2, "9Gi")
    assert {each.name: each.value for each in spec.env} == {"PROXY": "a", "MODE": "b"}
    assert [each["configMapRef"]["name"] for each in spec.env_from] == ["theirs", "ours"]
    assert (spec.secrets.hugging_face.name, spec.secrets.hugging_face.key, spec.secrets.s3.name) == (
        "mine",
        "token",
        "aws",
    )


def test_a_jobs_template_can_remove_what_the_defaults_or_the_operator_add():
    theirs = {
        "nodeSelector": {"pool": "gpu"},
        "containers": [{"name": "proxy", "image": "x"}],
        "priorityClassName": "low",
    }
    cluster = ModelCluster()
    cluster.settings = Settings(job_defaults={"podTemplate": {"spec": theirs}})
    removals = {"nodeSelector": None, "securityContext": {"fsGroup": None}}
    cluster.spec["podTemplate"] = {
        "spec": removals | {"containers": [{"name": "proxy", "image": "x", "$patch": "delete"}]}
    }
    cluster.train()
    pod = cluster.bodies[-1]["spec"]["template"]["spec"]
    assert ([each["name"] for each in pod["containers"]], pod["priorityClassName"]) == (["trainer"], "low")
    assert "nodeSelector" not in pod
    assert "fsGroup" not in pod["securityContext"]


def test_a_default_that_the_job_rules_out_is_passed_over():
    defaults = {"compute": {"accelerator": "gaudi", "gaudiMode": "lazy", "cpu": 4}, "checkpoints": {"useBest": True}}
    spec = read_job(manifest(compute={"accelerator": "cpu"}), defaults).spec
    assert (spec.compute.gaudi_mode, spec.compute.cpu, spec.checkpoints.use_best) == ("eager", 4, False)
    assert read_job(manifest(), defaults).spec.compute.gaudi_mode == "lazy"


def test_a_default_device_that_a_job_cannot_use_fails_its_next_attempt_and_not_a_running_or_finished_one():
    running, finished = (trained({}, training={"precision": "fp16"}) for _ in range(2))
    finished.end(finished.current_pods()[0], SUCCEEDED)
    for cluster in (running, finished):
        before = cluster.settle()
        cluster.settings = Settings(job_defaults={"compute": {"accelerator": "gaudi"}})
        assert cluster.settle() == before
    running.delete_pod(running.current_pods()[0].uid)
    running.settle()
    assert "fp16 does not run" in running.settle().message
    assert "jobDefaults set compute.accelerator to gaudi" in running.status.message


def test_new_defaults_restart_nothing_and_apply_from_the_next_attempt():
    cluster = trained({})
    before = cluster.status
    cluster.settings = Settings(job_defaults={"compute": {"cpu": 7, "backend": "PyTorchJob"}})
    assert cluster.settle() == before
    cluster.delete_pod(cluster.current_pods()[0].uid)
    cluster.train()
    assert cluster.bodies[-1]["kind"] == "PyTorchJob"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"jobDefaults": {"training": {"seed": 1}}}, "training is no field of how a job runs"),
        ({"jobDefaults": {"compute": {"node": 2}}}, "Did you mean nodes"),
        ({"jobDefaults": {"deepspeed": {"stage": 1, "offload": "all"}}}, "offload all needs stage 3"),
        ({"jobDefaults": {"podTemplate": {"nodeSelector": {}}}}, "move it under spec"),
        ({"caBundle": "/etc/ssl/ca.pem"}, "--set-file"),
        ({"caBundle": PEM + PEM.replace("CERTIFICATE", "PRIVATE KEY")}, "no key"),
        ({"propagateLabels": ["a.b", "a-b"]}, "would both be label_a_b"),
    ],
)
def test_a_wrong_value_is_refused_as_the_operator_starts(settings, words):
    with pytest.raises(ValidationError, match=words):
        Settings.model_validate(settings)


def test_the_ca_bundle_and_the_chosen_labels_reach_every_workload():
    cluster = trained({"caBundle": PEM, "propagateLabels": ["team", "absent"]})
    assert [body["data"]["ca.crt"] for body in cluster.bodies if "data" in body] == [PEM, PEM]
    for body in [*cluster.bodies, *cluster.templates.values()]:
        assert {key: body["metadata"]["labels"].get(key) for key in cluster.labels} == {"team": "search", "other": None}


def test_only_an_attempts_own_pods_reach_its_ranks():
    def policies(**values):
        cluster = trained({"networkPolicy": values})
        own = {"podSelector": {"matchLabels": {"finetune.dev/workload": cluster.status.ledger.workload.name}}}
        return own, [body["spec"] for body in cluster.bodies if body["kind"] == "NetworkPolicy"]

    own, found = policies()
    assert found == [own | {"policyTypes": ["Ingress"], "ingress": [{"from": [own]}, {"ports": [{"port": 8790}]}]}]
    peers = [{"namespaceSelector": {}}]
    assert policies(agentFrom=peers)[1][0]["ingress"][1] == {"ports": [{"port": 8790}], "from": peers}
    assert policies(enabled=False)[1] == []
