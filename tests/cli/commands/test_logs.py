import json
import os
import signal
import subprocess
import sys

import pytest

from finetune_api.protocol import labels
from tests.support.specs import env
from tests.support.watched_jobs import HOSTILE, RESULT, RUN, SPELLED_OUT, job, training_pod

SHARED_CLAIM = {
    "metadata": {"name": "models"},
    "spec": {"accessModes": ["ReadWriteMany"]},
    "status": {"phase": "Bound"},
}


def start_readers(api, log='LogsEnd {"lines": 0}', state=None):
    """Plays the kubelet. Returns the list in which the pods that the command creates are kept."""
    created = []

    def start(pod):
        created.append(pod)
        api.logs[pod["metadata"]["name"], "trainer"] = lambda _: log(pod) if callable(log) else log
        return pod | {"status": {"containerStatuses": [{"name": "trainer", "state": state or {"running": {}}}]}}

    api.on_create = start
    api.put("persistentvolumeclaims", SHARED_CLAIM)
    return created


def pods_left(api):
    return [name for plural, _, name in api.objects if plural == "pods"]


def put_settings(api, namespace, **settings):
    metadata = {"name": "finetune", "namespace": namespace, "labels": {"app.kubernetes.io/name": "finetune-operator"}}
    api.put("configmaps", {"metadata": metadata, "data": {"settings.json": json.dumps(settings)}})


@pytest.mark.parametrize("container", ["trainer", "pytorch"])
def test_a_running_jobs_logs_come_from_its_pods_in_the_order_of_the_ranks(api, command, container):
    api.put("finetunejobs", job())
    for index in (1, 0):
        api.put("pods", training_pod(f"pod-{index}", index=index, pytorch=container == "pytorch"))
    api.logs["pod-0", container] = lambda _: f"[rank-0] \x1b[33mstep 1\x1b[0m\n[rank-0] {HOSTILE}\n"
    api.logs["pod-1", container] = lambda _: "Waiting.\n[rank-1] ready"
    assert command("logs", "job")[1].splitlines() == [
        "[attempt-1/rank-0] step 1",
        f"[attempt-1/rank-0] {SPELLED_OUT}",
        "[attempt-1/agent-node-1] Waiting.",
        "[attempt-1/rank-1] ready",
    ]
    chosen = json.loads(command("logs", "job", "--rank", "1", "-o", "json")[1])
    assert chosen == [{"source": "attempt-1/rank-1", "text": "ready"}]
    assert command("logs", "job", "--attempt", "2")[::2] == (
        1,
        "--attempt 2: job has begun 1. Name one of those, or none.\n",
    )


def test_following_repeats_no_line_after_a_cut_and_goes_on_into_the_next_attempt(api, command):
    def first_log(query):
        if "sinceTime" not in query:
            return "2026-01-01T00:00:01.1Z [rank-0] one\n"
        api.remove("pods", "first")
        api.put("pods", training_pod("second", attempt=2))
        return "2026-01-01T00:00:01.1Z [rank-0] one\n2026-01-01T00:00:01.2Z [rank-0] two\n"

    def second_log(query):
        api.remove("pods", "second")
        api.patch("finetunejobs", "job", {"status": {"phase": "Failed"}})
        return "2026-01-01T00:00:09.0Z [rank-0] three\n"

    api.put("finetunejobs", job())
    api.put("pods", training_pod("first"))
    api.logs |= {("first", "trainer"): first_log, ("second", "trainer"): second_log}
    code, output, _ = command("logs", "-f", "job")
    assert code == 0
    assert sorted(output.splitlines()) == [
        "[attempt-1/rank-0] one",
        "[attempt-1/rank-0] two",
        "[attempt-2/rank-0] three",
    ]


def test_once_the_pods_are_gone_a_pod_reads_the_run_folder_and_is_removed(api, command, tmp_path):
    def run_its_command(pod):
        for file in ("request.json", "place.json"):
            (tmp_path / file).write_text(pod["metadata"]["annotations"][f"finetune.dev/{file}"])
        arguments = [*pod["spec"]["containers"][0]["command"][1:], f"--config={tmp_path}", f"--state={tmp_path}"]
        return "a warning\n" + subprocess.check_output([sys.executable, *arguments], text=True)

    names = ["prepare/prepare", "attempt-2/rank-2", "attempt-2/rank-10", "attempt-3/torchrun-node-0"]
    names += ["attempt-10/rank-2", "publish/publish"]
    for name in [*names, "attempt-2/torchrun-node-0"]:
        (path := tmp_path / f"run/logs/{name}.log").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"first\r{HOSTILE}\n")
    api.put("finetunejobs", job("Succeeded", run=RUN | {"uri": f"{tmp_path}/run", "attempt": 10}, result=RESULT))
    start_readers(api, run_its_command)

    sources = ["prepare", *names[1:-1], "publish"]
    expected = [f"[{source}] {text}" for source in sources for text in ("first", SPELLED_OUT)]
    assert command("logs", "job")[1].splitlines() == expected
    assert command("logs", "job", "--attempt=2", "--rank=2", "--tail=1")[1] == f"[attempt-2/rank-2] {SPELLED_OUT}\n"
    assert pods_left(api) == []


def test_the_pod_is_restricted_and_has_what_the_store_needs_from_the_job_and_the_chart(api, command):
    certificate = "-----BEGIN CERTIFICATE-----\nAA==\n-----END CERTIFICATE-----\n"
    defaults = {"secrets": {"s3": {"name": "aws"}}, "podTemplate": {"spec": {"serviceAccountName": "reader"}}}
    put_settings(api, "finetune", jobDefaults=defaults, caBundle=certificate)
    put_settings(api, "team", jobDefaults={"image": "planted"})
    spec = {"model": {"uri": "pvc://gone/model"}, "output": {"uri": "s3://bucket"}, "env": env(AWS_REGION="north")}
    spec |= {"secrets": {"huggingFace": {"name": "gone"}}, "cache": {"uri": "pvc://gone-too/cache"}}
    ledger = {"what": "", "how": "", "cpuImage": "trainer:cpu"}
    api.put("finetunejobs", job("Suspended", spec, run=RUN | {"uri": "s3://bucket/run"}, ledger=ledger))
    created = start_readers(api)
    assert command("logs", "job", "-o", "json")[:2] == (0, "[]\n")

    metadata, pod = created[0]["metadata"], created[0]["spec"]
    (container,) = pod["containers"]
    assert (container["image"], pod["serviceAccountName"]) == ("trainer:cpu", "reader")
    assert {"secretRef": {"name": "aws"}} in container["envFrom"]
    assert {"name": "AWS_REGION", "value": "north"} in container["env"]
    assert metadata["annotations"]["finetune.dev/ca.crt"] == certificate
    assert {kind for volume in pod["volumes"] for kind in volume} == {"name", "emptyDir", "downwardAPI"}
    assert "gone" not in json.dumps(created)
    assert labels.WORKLOAD not in metadata["labels"]
    assert metadata["ownerReferences"][0]["name"] == "job"
    assert pod["securityContext"].items() >= {"runAsNonRoot": True}.items()
    assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert container["securityContext"]["allowPrivilegeEscalation"] is False


@pytest.mark.parametrize("mode", ["ReadWriteMany", "ReadWriteOnce"])
def test_the_claim_is_mounted_for_reading_and_only_one_nodes_claim_brings_the_jobs_placement(api, command, mode):
    api.put("finetunejobs", job("Restarting", {"podTemplate": {"spec": {"nodeSelector": {"pool": "gpu"}}}}))
    api.put("pods", training_pod("restarted", restarts=1))
    created = start_readers(api)
    api.put("persistentvolumeclaims", SHARED_CLAIM | {"spec": {"accessModes": [mode]}})
    assert command("logs", "job")[0] == 0
    pod = created[0]["spec"]
    assert pod["containers"][0]["volumeMounts"][-1].items() >= {"name": "finetune-claim-0", "readOnly": True}.items()
    assert ("nodeSelector" in pod, "affinity" in pod) == (mode == "ReadWriteOnce",) * 2


@pytest.mark.parametrize(
    ("reader", "code", "words"),
    [
        ({"log": 'Refusal {"message": "output.uri: it is refused."}'}, 1, "refused.\nThe chart's jobDefaults and"),
        ({"log": HOSTILE}, 1, f"ended early: {SPELLED_OUT}"),
        ({"log": 'LogsEnd {"lines": 3}'}, 0, "dropped 3 lines"),
        ({"state": {"waiting": {"reason": "CreateContainerConfigError", "message": "no secret aws"}}}, 1, "secret aws"),
    ],
    ids=["no access", "killed", "rotated", "no secret"],
)
def test_a_pod_that_cannot_read_says_why_and_is_removed(api, command, reader, code, words):
    api.put("finetunejobs", job("Failed"))
    api.refusals["GET", "configmaps"] = 403
    start_readers(api, **reader)
    found, _, error = command("logs", "job")
    assert (found, pods_left(api)) == (code, [])
    assert words in error


@pytest.mark.parametrize(("number", "during"), [(signal.SIGINT, "POST"), (signal.SIGTERM, "DELETE")])
def test_a_signal_leaves_no_pod_behind(api, command, number, during):
    def interrupt(method, plural, query):
        if (method, plural) == (during, "pods"):
            os.kill(os.getpid(), number)

    api.put("finetunejobs", job("Failed"))
    created, api.on_request = start_readers(api), interrupt
    code, _, error = command("logs", "job")
    assert (code, len(created), pods_left(api)) == (1, 1, [])
    assert "Interrupted" in error


def test_a_job_that_never_got_its_folder_has_only_the_log_in_its_status(api, command):
    failure = {"reason": "OutputConflict", "message": "Another run's.", "logTail": "Checking"}
    api.put("finetunejobs", job("Failed", reason="OutputConflict", run=RUN | {"attempt": 0}, lastFailure=failure))
    assert command("logs", "job") == (0, "[prepare] Checking\n[prepare] Another run's.\n", "")
    assert all(method == "GET" for method, *_ in api.requests)
