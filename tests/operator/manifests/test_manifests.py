import json
import re

import pytest

from finetune_api.protocol.job_file import JobFile
from finetune_operator.job import read_job
from finetune_operator.strategic_merge import strategic_merge
from tests.operator.model_cluster import ModelCluster
from tests.support.specs import manifest


def pods(**changes):
    """Prepare's and the attempt's."""
    cluster = ModelCluster(**changes)
    cluster.train()
    return [template["spec"] for template in cluster.templates.values()]


def trainer(fields):
    return {"spec": {"containers": [{"name": "trainer", **fields}]}}


@pytest.mark.parametrize("name", ["a", "7b-tune", "llama-3.1", "a" * 63, "a" * 29 + ".b", "9" * 63])
def test_any_job_name_gives_names_that_a_stateful_set_and_a_service_take(name):
    job = read_job(manifest(name))
    for child in (job.workload_name(1, "train", 99999), job.workload_name(7, "prepare", 9999)):
        assert re.fullmatch(r"[a-z]([-a-z0-9]{0,50}[a-z0-9])?", child)


def test_names_differ_between_similar_jobs_and_between_runs():
    jobs = [read_job(manifest(name)) for name in ("a.b", "a-b", "x" * 62 + "1", "x" * 62 + "2")]
    assert len({job.workload_name(run, "train", 1) for job in jobs for run in (1, 2)}) == 8


def test_eight_gaudi_cards_are_requested_whatever_the_cpu_count():
    prepare, attempt = pods(compute={"accelerator": "gaudi", "devicesPerNode": 8, "cpu": 96})
    assert attempt["containers"][0]["resources"]["limits"]["habana.ai/gaudi"] == "8"
    assert attempt["containers"][0]["resources"]["requests"]["cpu"] == "96"
    assert prepare["containers"][0]["image"].endswith("-cpu")


def test_shared_memory_is_in_memory_and_is_mounted_once():
    (_, ours), (_, theirs) = (
        pods(),
        pods(podTemplate=trainer({"volumeMounts": [{"name": "x", "mountPath": "/dev/shm/"}]})),
    )
    assert {"name": "finetune-shm", "emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}} in ours["volumes"]
    assert [each["name"] for each in theirs["containers"][0]["volumeMounts"] if "shm" in each["mountPath"]] == ["x"]


def test_a_claim_that_the_user_mounts_too_is_one_volume():
    _, attempt = pods(
        podTemplate={"spec": {"volumes": [{"name": "x", "persistentVolumeClaim": {"claimName": "models"}}]}}
    )
    assert [volume["name"] for volume in attempt["volumes"] if "persistentVolumeClaim" in volume] == ["x"]


def test_a_template_cannot_take_away_the_device_toleration_and_its_resources_are_not_prepares():
    template = trainer({"resources": {"limits": {"memory": "1Gi"}}})
    template["spec"] |= {"tolerations": [{"key": "spot", "operator": "Exists"}], "serviceAccountName": "tuner"}
    prepare, attempt = pods(podTemplate=template)
    assert {"spot", "nvidia.com/gpu"} <= {each["key"] for each in attempt["tolerations"]}
    assert "memory" not in attempt["containers"][0]["resources"]["requests"]
    assert prepare["containers"][0]["resources"]["limits"] == {"memory": "4Gi"}
    assert prepare["serviceAccountName"] == "tuner"


def test_every_variable_from_a_secret_is_marked_for_blanking_out():
    reference = {"secretKeyRef": {"name": "db", "key": "password"}}
    prepare, _ = pods(
        secrets={"huggingFace": {"name": "hf"}},
        envFrom=[{"secretRef": {"name": "all"}}, {"configMapRef": {"name": "plain"}}],
        podTemplate=trainer({"env": [{"name": "DB", "valueFrom": reference}]}),
    )
    container = prepare["containers"][0]
    marked = [each["valueFrom"]["secretKeyRef"]["name"] for each in container["env"] if "SECRET" in each["name"]]
    assert marked == ["hf", "db"]
    assert container["envFrom"][2:] == [{"secretRef": {"name": "all"}, "prefix": "FINETUNE_SECRET_0_"}]


def test_the_job_file_leaves_out_what_may_hold_a_literal_credential():
    job = read_job(manifest(env=[{"name": "KEY", "value": "hunter22"}]))
    file = JobFile(name="a", run_name="a", holder={"owner": "u", "attempt": 1}, spec=job.spec)
    assert "hunter22" not in json.dumps(file.to_json())


def test_strategic_merge_goes_by_key_replaces_other_lists_and_deletes():
    base = {
        "containers": [{"name": "a", "image": "x", "args": ["1"], "env": [{"name": "E", "value": "1"}]}],
        "b": {"c": 1},
    }
    patch = {
        "containers": [{"name": "a", "args": ["2"], "env": [{"name": "E", "valueFrom": {}}]}, {"name": "z"}],
        "b": None,
    }
    first = {"name": "a", "image": "x", "args": ["2"], "env": [{"name": "E", "valueFrom": {}}]}
    assert strategic_merge(base, patch) == {"containers": [first, {"name": "z"}]}


def test_prepare_inherits_no_container_that_needs_a_device():
    check = {"name": "check", "image": "x", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    prepare, attempt = pods(podTemplate={"spec": {"initContainers": [check, {"name": "setup", "image": "x"}]}})
    assert [each["name"] for each in prepare["initContainers"]] == ["setup"]
    assert len(attempt["initContainers"]) == 2


def test_each_stores_secret_reaches_its_client():
    names = {store: {"name": store} for store in ("s3", "gcs", "azure", "mlflow", "wandb", "ytsaurus")}
    _, attempt = pods(secrets=names)
    container = attempt["containers"][0]
    variables = {each["name"]: each.get("value") for each in container["env"]}
    assert {"WANDB_API_KEY", "YT_TOKEN"} <= variables.keys()
    assert [each["secretRef"]["name"] for each in container["envFrom"] if "prefix" not in each] == [
        "s3",
        "azure",
        "mlflow",
    ]
    (mount,) = (each for each in container["volumeMounts"] if each["name"] == "finetune-gcs")
    assert variables["GOOGLE_APPLICATION_CREDENTIALS"] == f"{mount['mountPath']}/key.json"
