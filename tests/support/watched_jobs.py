"""Jobs, pods and kubeconfigs as the command finds them."""

import json

from finetune_api.protocol import labels
from finetune_operator.backends.pytorch_job import REPLICA_INDEX, REPLICA_TYPE
from tests.support.specs import manifest

RUN = {"name": "run", "uri": "pvc://models/out/run", "image": "trainer:cuda", "tuning": "full", "attempt": 1}
PLAN = {"stage": 3, "offload": "none", "microBatchSize": 2, "gradientAccumulation": 4, "gradientCheckpointing": False}
PLAN |= {"deviceMemoryBytes": 2**33, "hostMemoryBytes": 1, "scratchBytes": 1, "graceSeconds": 1}
RESULT = {"uri": f"{RUN['uri']}/model", "steps": 10, "trainLoss": 1.5}
HOSTILE = "[bold red]a[/] [/oops] \x1b]0;title\x07 \x9b2J \u202e"
SPELLED_OUT = r"[bold red]a[/] [/oops] \x1b]0;title\x07 \x9b2J \u202e"


def job(phase="Running", spec=None, **status):
    status = {"observedGeneration": 1, "phase": phase, "reason": phase, "run": RUN} | status
    return manifest(**spec or {}) | {"status": status}


def progress(step, loss):
    return {"step": step, "totalSteps": 10, "percent": 10 * step, "loss": loss}


def training_pod(name, *, attempt=1, index=0, pytorch=False, restarts=0):
    theirs = {"apps.kubernetes.io/pod-index": str(index)}
    if pytorch:
        theirs = {REPLICA_TYPE: "worker" if index else "master", REPLICA_INDEX: str(max(0, index - 1))}
    ours = {labels.JOB: "job", labels.WORKLOAD: f"a{attempt}", labels.ROLE: "train", labels.ATTEMPT: str(attempt)}
    container = {"name": "pytorch" if pytorch else "trainer", "state": {"running": {}}, "restartCount": restarts}
    return {
        "metadata": {"name": name, "labels": ours | theirs},
        "spec": {},
        "status": {"containerStatuses": [container]},
    }


def write_kubeconfig(path, server, user, context="here", namespace="team"):
    config = {
        "current-context": context,
        "clusters": [{"name": context, "cluster": {"server": server}}],
        "users": [{"name": context, "user": user}],
        "contexts": [{"name": context, "context": {"cluster": context, "user": context, "namespace": namespace}}],
    }
    path.write_text(json.dumps(config))
    return str(path)
