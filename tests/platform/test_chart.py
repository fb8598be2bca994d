"""The chart as Helm renders it, and the files that go with it, each under its own system's checker."""

import json

import pytest
import yaml

from finetune_api import VERSION
from finetune_operator.backends import backend_resources
from finetune_operator.settings import Settings
from tests.support.environment import ROOT
from tests.support.servers import run_program

CHART = ROOT / "charts/finetune-operator"
PEM = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n"


def helm(values, *options):
    command = ["helm", "template", "finetune", CHART, "--namespace=system", "--kube-version=1.34.0", "--values=-"]
    return run_program(*command, *options, input=json.dumps(values))


def render(*options, **values):
    done = helm(values, *options)
    assert done.returncode == 0, done.stderr
    objects = filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader))
    return {(each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]): each for each in objects}


def settings(*options, **values):
    file = render(*options, **values)["ConfigMap", "system", "finetune"]["data"]["settings.json"]
    return Settings.model_validate_json(file)


def test_the_charts_defaults_are_the_operators():
    assert settings() == Settings(hub_endpoint="")


def test_the_charts_crd_is_the_plain_one():
    rendered = render()["CustomResourceDefinition", None, "finetunejobs.finetune.dev"]
    assert rendered["spec"] == yaml.load((ROOT / "crds/finetunejobs.yaml").read_text(), yaml.CSafeLoader)["spec"]


def test_values_reach_the_operator_as_they_are_written():
    values = {
        "jobDefaults": {"env": [{"name": "A", "value": '{{ "x" }}: $(B)\n'}], "checkpoints": {"everySteps": 1000000}},
        "caBundle": PEM,
        "propagateLabels": ["example.com/team"],
        "watchNamespaces": ["123", "no"],
        "fsGroup": 1000800000,
    }
    found = settings(**values).to_json()
    assert {key: found[key] for key in values} == values


def test_the_cuda_version_chooses_the_nvidia_image_unless_the_admin_names_one():
    def image(accelerator="nvidia", **values):
        return settings(**values).trainer_image(accelerator).removeprefix(f"localhost/finetune-trainer:{VERSION}")

    assert [image(), image(cudaVersion=12), image("cpu", cudaVersion=12)] == ["-cuda", "-cuda12", "-cpu"]
    assert image(cudaVersion=None) == "-cuda"  # as after helm upgrade --reuse-values
    assert image(cudaVersion=12, trainerImages={"nvidia": "mine"}) == "mine"


def test_openshift_assigns_the_group_unless_the_admin_names_one():
    openshift = "--api-versions=security.openshift.io/v1"
    assert [settings(openshift).fs_group, settings(openshift, fsGroup=7).fs_group] == [None, 7]
    assert settings(fsGroup=None).fs_group is None


def test_the_operator_keeps_its_way_to_the_agents_when_that_is_narrowed():
    prometheus = {"namespaceSelector": {"matchLabels": {"name": "monitoring"}}}
    theirs, ours = settings(networkPolicy={"agentFrom": [prometheus]}).network_policy.agent_from
    pod = render()["Deployment", "system", "finetune"]["spec"]["template"]
    assert theirs == prometheus
    assert ours["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert ours["namespaceSelector"]["matchLabels"] == {"kubernetes.io/metadata.name": "system"}


def test_with_watched_namespaces_the_only_right_in_the_whole_cluster_is_to_read_nodes_and_storage_classes():
    everywhere = render()["ClusterRole", None, "finetune"]["rules"]
    objects = render(watchNamespaces=["a", "123"])
    nodes = objects["ClusterRole", None, "finetune"]["rules"]
    assert nodes == [
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list"]},
        {"apiGroups": ["storage.k8s.io"], "resources": ["storageclasses"], "verbs": ["get"]},
    ]
    for namespace in ("a", "123"):
        assert objects["Role", namespace, "finetune"]["rules"] + nodes == everywhere
        assert objects["RoleBinding", namespace, "finetune"]["subjects"][0]["namespace"] == "system"


def test_the_monitoring_objects_hold_the_shipped_files_and_find_the_operator():
    on = {"enabled": True, "labels": {"release": "kps"}}
    objects = render(serviceMonitor=on, prometheusRule=on, dashboard=on)
    monitor, service = objects["ServiceMonitor", "system", "finetune"], objects["Service", "system", "finetune"]
    assert monitor["metadata"]["labels"]["release"] == "kps"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"] == [
        {"port": service["spec"]["ports"][0]["name"], "interval": "30s", "honorLabels": True}
    ]
    rules = yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())
    assert objects["PrometheusRule", "system", "finetune"]["spec"] == rules
    dashboard = objects["ConfigMap", "system", "finetune-dashboard"]["data"]["finetune.json"]
    assert dashboard == (CHART / "monitoring/dashboard.json").read_text()


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"watchNamespace": ["a"]}, "watchNamespace"),
        ({"watchNamespaces": "a,b"}, "watchNamespaces"),
        ({"jobDefaults": {"training": {"seed": 1}}}, "training"),
        ({"jobDefaults": {"compute": {"nodes": 0}}}, "nodes"),
        ({"trainerImages": {"cuda": "x"}}, "cuda"),
        ({"cudaVersion": 12.6}, "cudaVersion"),
        ({"caBundle": PEM + "-----BEGIN PRIVATE KEY-----"}, "caBundle"),
    ],
)
def test_helm_refuses_a_wrong_value_by_name(values, named):
    done = helm(values)
    assert done.returncode
    assert named in done.stderr


def test_promtool_passes_the_alerts_and_every_alert_has_a_case():
    cases = ROOT / "tests/platform/alerts_test.yaml"
    done = run_program("promtool", "test", "rules", cases)
    assert done.returncode == 0, done.stdout + done.stderr
    groups = yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())["groups"]
    checks = [check for test in yaml.safe_load(cases.read_text())["tests"] for check in test["alert_rule_test"]]
    fired = {check["alertname"] for check in checks if "exp_alerts" in check}
    assert fired == {rule["alert"] for group in groups for rule in group["rules"]}


def test_the_operator_has_its_rights_to_every_kind_that_a_back_end_creates():
    rules = render()["ClusterRole", None, "finetune"]["rules"]
    verbs = {(rule["apiGroups"][0], name): set(rule["verbs"]) for rule in rules for name in rule["resources"]}
    for version, plural in backend_resources().values():
        assert verbs[version.rpartition("/")[0], plural] >= {"get", "list", "watch", "create", "delete"}
