"""Whatever a tenant can store, in a job, a ConfigMap or a pod's report, fails that job alone."""

import json
import random
from unittest.mock import Mock

import pytest

from finetune_api.status.facts import Facts, Shape
from finetune_api.status.job import JobStatus
from finetune_api.status.reports import Outcome
from finetune_operator.controller.cache import StoredJob
from finetune_operator.controller.reconciler import Reconciler
from finetune_operator.lifecycle.observation import Claim
from finetune_operator.lifecycle.pods import read_pod
from finetune_operator.lifecycle.workloads import starting
from finetune_operator.planning.nodes import Node
from tests.operator.model_cluster import FACTS, SUCCEEDED, ModelCluster, failure, stopped

SEEDS = 40
SCALARS = [None, True, 0, -1, 3, 2**63 - 1, 0.5, 1e308, "", "auto", "trainer", "cpu", "\x00\u202e", "x" * 5000, [], {}]
TRAINER = {
    "name": "trainer",
    "command": ["python"],
    "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}],
    "envFrom": [{"secretRef": {"name": "s"}}],
    "ports": [{"containerPort": 1}],
    "securityContext": {"runAsUser": 1},
    "volumeMounts": [{"name": "v", "mountPath": "/v"}],
    "resources": {"limits": {"memory": "1Gi"}, "requests": {"cpu": 1}, "claims": [{"name": "c"}]},
}
TERMS = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "k", "operator": "NotIn", "values": ["1"]}]}]}
TEMPLATE = {
    "metadata": {"labels": {"a": "b"}, "annotations": {"a": "b"}},
    "spec": {
        "containers": [TRAINER, {"name": "side", "image": "x"}],
        "initContainers": [{"name": "init", "image": "x", "resources": {"limits": {"a/b": 1}}}],
        "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "models"}}],
        "tolerations": [{"key": "k", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": TERMS}},
        "resourceClaims": [{"name": "c", "resourceClaimName": "claim"}],
        "securityContext": {"fsGroup": 1},
        "hostNetwork": True,
    },
}
DEEPSPEED = {
    "zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}, "offload_param": {"device": "cpu"}},
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": "auto",
    "train_batch_size": "auto",
    "gradient_clipping": "auto",
    "bf16": {"enabled": "auto"},
    "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": "auto"}},
}
FREE_FORM = {
    "podTemplate": TEMPLATE,
    "cpuPodTemplate": TEMPLATE,
    "deepspeed.config": DEEPSPEED,
    "training.extraArgs": {"neftune_noise_alpha": 5, "pad_to_multiple_of": 8, "padding_free": False},
    "compute.extraArgs": {"dataloader_num_workers": 1},
    "lora.extraArgs": {"use_dora": True},
    "dataset.templateArgs": {"enable_thinking": False},
    "envFrom": TRAINER["envFrom"],
    "env": TRAINER["env"],
}


def places(value, path=()):
    yield path
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from places(value[key], (*path, key))


def spoil(value, rng, scalars=SCALARS, path=None):
    """Replaces one part of a value that works."""
    path = rng.choice(list(places(value))) if path is None else path
    if path:
        copy = value.copy()
        copy[path[0]] = spoil(value[path[0]], rng, scalars, path[1:])
        return copy
    kind = rng.randrange(6)
    if kind < 2 and isinstance(value, dict):
        return value | {"$patch": rng.choice(["delete", "replace", 1])}
    spoilt = None if kind == 2 else rng.choice(scalars)
    for _ in range(rng.choice([1, 40, 100]) if kind == 3 else 0):
        spoilt = [spoilt] if rng.random() < 0.5 else {"name": spoilt}
    return spoilt


def live_through(cluster):
    """Also builds every object. The status must stay one that can be stored and read again."""
    if cluster.settle().phase == "Preparing":
        cluster.end(cluster.current_pods()[0], Outcome(kind="Prepared", facts=cluster.facts))
    text = json.dumps(cluster.settle().to_json(), allow_nan=False)
    assert len(text) < 100_000
    assert JobStatus.model_validate_json(text).phase in ("Running", "Succeeded", "Failed", "Pending")


@pytest.mark.parametrize("field", FREE_FORM)
def test_no_value_of_a_free_form_field_raises_out_of_the_operator(field):
    for seed in range(SEEDS * (6 if "Template" in field else 1)):
        rng = random.Random(seed)
        changes = spoil(FREE_FORM[field], rng)
        for key in reversed(field.split(".")):
            changes = {key: changes}
        cluster = ModelCluster(compute={"backend": rng.choice(["StatefulSet", "PyTorchJob"]), "nodes": 1 + seed % 2})
        for key, value in changes.items():
            cluster.spec[key] = cluster.spec[key] | value if key in cluster.spec else value
        cluster.claims["models"] = Claim(bound=False, shared=seed % 2 == 1, waits_for_a_pod=True)
        cluster.nodes = [Node("a", {}, {"nvidia.com/gpu": "8"}, ({"key": "k", "effect": "NoSchedule"},))] * (seed % 3)
        cluster.around = {"device_classes": {("ResourceClaim", "claim"): ["gpu"]}}
        live_through(cluster)


def test_no_deepspeed_file_raises_out_of_the_operator():
    texts = ["", "[" * 100_000, '{"a":' * 1100 + "1" + "}" * 1100, '{"a": NaN}', '{"a": 1e999}', '{"a": "\\ud800"}']
    texts += ['{"a": ' + "9" * 5000 + "}", *(json.dumps(spoil(DEEPSPEED, random.Random(n))) for n in range(SEEDS))]
    for text in texts:
        cluster = ModelCluster(deepspeed={"configMapRef": {"name": "file", "key": "json"}})
        cluster.config_maps = {"file": {"json": text}}
        live_through(cluster)


def test_no_facts_that_a_pod_may_report_raise_out_of_the_operator():
    def extremes(model, rng):
        return {
            name: rng.choice([each["minimum"], 1, each.get("maximum") or each["exclusiveMaximum"] - 1])
            for name, each in model.model_json_schema(by_alias=False)["properties"].items()
            if "minimum" in each
        }

    for seed in range(SEEDS):
        rng = random.Random(seed)
        cluster = ModelCluster(compute={"accelerator": rng.choice(["cpu", "nvidia"]), "nodes": rng.choice([1, 2])})
        shape = Shape(**extremes(Shape, rng), tied=True, attention=rng.choice(["paddingFree", "eager"]))
        cluster.facts = Facts(**extremes(Facts, rng), shape=shape if seed % 2 else None)
        live_through(cluster)


def test_no_termination_message_raises_out_of_the_operator():
    reports = [SUCCEEDED, stopped(3), failure("Crashed"), failure("DeviceOutOfMemory")]
    for seed in range(SEEDS):
        rng = random.Random(seed)
        report = rng.choice(reports).model_copy(update={"facts": FACTS, "device_bytes": 2**34}).to_json()
        message = "[" * 2000 if seed == 0 else json.dumps(spoil(report, rng, [0, 2**63 - 1, 2**70, "x", 1e308]))
        ended = {"containerStatuses": [{"name": "trainer", "state": {"terminated": {"message": message}}}]}
        metadata = {"name": "p", "uid": "u", "labels": {"finetune.dev/workload": "w"}}
        cluster = ModelCluster(backoffLimit=0)
        cluster.end(cluster.train()[0], read_pod({"metadata": metadata, "spec": {}, "status": ended}).outcome)
        live_through(cluster)


def test_a_deep_job_is_cached_and_fails_with_the_field_named():
    cluster = ModelCluster()
    cluster.spec["deepspeed"] = {"config": json.loads('{"a":' + "[" * 500 + "]" * 500 + "}")}
    assert StoredJob.of({"metadata": {"uid": "u", "resourceVersion": "1"}, "spec": cluster.spec}).phase == "Pending"
    status = cluster.settle()
    assert (status.reason, status.message.partition(":")[0]) == ("InvalidSpec", "spec.deepspeed.config.a")


def test_a_job_that_meets_a_bug_fails_and_says_so(monkeypatch):
    monkeypatch.setattr(starting, "check_spec", Mock(side_effect=ZeroDivisionError))
    cluster = ModelCluster()
    status = Reconciler(*[Mock()] * 4, cluster.settings)._decide_or_fail(cluster.observe()).status
    assert (status.phase, "cannot handle this job (ZeroDivisionError)" in status.message) == ("Failed", True)
