"""kubectl and helm, as a user or an admin would call them."""

import json
import subprocess
import time

from finetune_api import VERSION
from tests.support.environment import ROOT

TRAINER_IMAGE = f"localhost/finetune-trainer:{VERSION}-cpu"
CHART = ROOT / "charts/finetune-operator"
OPERATOR_NAMESPACE = "finetune"
OPERATOR_PODS = "app.kubernetes.io/name=finetune-operator"
RESTRICTED_POD = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
RESTRICTED_CONTAINER = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def kubectl(*arguments, body=None, check=True):
    text = body if isinstance(body, str | None) else json.dumps(body)
    done = subprocess.run(["kubectl", *map(str, arguments)], input=text, capture_output=True, text=True, timeout=1500)
    assert not (check and done.returncode), f"kubectl {arguments}: {done.stderr}"
    return done


def get(*arguments):
    return json.loads(kubectl("get", *arguments, "-o", "json").stdout)


def eventually(condition, seconds=300, describe=lambda: "", every=0.5):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s: {describe()}"
        time.sleep(every)
    return value


def nodes():
    """The control plane's node first."""
    return sorted(node["metadata"]["name"] for node in get("nodes")["items"])


def on_node(name):
    return {"kubernetes.io/hostname": name}


def advertise(resource, count):
    for node in nodes():
        capacity = {"status": {"capacity": {resource: str(count)}}}
        kubectl("patch", "node", node, "--subresource=status", "--type=merge", "-p", json.dumps(capacity))
    eventually(lambda: all(node["status"]["allocatable"].get(resource) == str(count) for node in get("nodes")["items"]))


def install_chart(chart=CHART, /, **values):
    """The operator stays on the first node, so that the second can be cut off. Its user id is as on OpenShift."""
    values = {"nodeSelector": on_node(nodes()[0]), "podSecurityContext": {"runAsUser": 1000800000}, **values}
    command = ["helm", "upgrade", "--install", "finetune", str(chart), "--values", "-"]
    command += ["--namespace", OPERATOR_NAMESPACE, "--wait"]
    subprocess.run(command, input=json.dumps(values), text=True, check=True, stdout=subprocess.DEVNULL)


def scale_operator(replicas):
    kubectl("-n", OPERATOR_NAMESPACE, "scale", "deployment/finetune", f"--replicas={replicas}")
    if replicas:
        kubectl("-n", OPERATOR_NAMESPACE, "rollout", "status", "deployment/finetune")
    else:
        eventually(lambda: not get("-n", OPERATOR_NAMESPACE, "pods")["items"])


def operator_pods():
    pods = get("-n", OPERATOR_NAMESPACE, "pods")["items"]
    return {pod["metadata"]["name"]: pod for pod in pods if "deletionTimestamp" not in pod["metadata"]}


def leader():
    """Its pod's name."""
    return get("-n", OPERATOR_NAMESPACE, "lease", "finetune")["spec"].get("holderIdentity", "").partition("_")[0]


def kill_operator():
    kubectl("-n", OPERATOR_NAMESPACE, "delete", "pods", "--all", "--grace-period=0", "--force")


def create_namespace(name, pod_security="restricted"):
    labels = {"pod-security.kubernetes.io/enforce": pod_security}
    kubectl(
        "apply", "-f", "-", body={"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
    )


def plain_pod(name, command, claim=None, user=65532, **fields):
    container = {"name": "main", "image": TRAINER_IMAGE, "command": command, "securityContext": RESTRICTED_CONTAINER}
    container["env"] = [{"name": "HOME", "value": "/tmp"}, {"name": "USER", "value": "reader"}]
    container["resources"] = fields.pop("resources", {})
    spec = {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 1, **fields}
    spec["securityContext"] = RESTRICTED_POD | {"runAsUser": user, "runAsGroup": user}
    if claim:
        container["volumeMounts"] = [{"name": "disk", "mountPath": "/disk"}]
        spec["volumes"] = [{"name": "disk", "persistentVolumeClaim": {"claimName": claim}}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec}
