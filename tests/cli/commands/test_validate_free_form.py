"""Whatever a free-form field holds, `validate` gives a verdict and no traceback."""

import json
import random

import pytest
import yaml

from tests.support.specs import manifest

# Each field, with the paths within it that the code looks at.
POD = [
    *(f"metadata.{key}" for key in ("labels.a", "annotations.a", "name")),
    *(f"spec.containers.0.{key}" for key in ("name", "image", "$patch", "env.0.name", "resources.limits.cpu")),
    *(f"spec.{key}" for key in ("volumes.0.persistentVolumeClaim.claimName", "tolerations.0.key", "hostNetwork")),
    *(f"spec.{key}" for key in ("resourceClaims.0.name", "initContainers.0.ports.0.containerPort", "nodeSelector.a")),
]
DEEPSPEED = [
    *(f"zero_optimization.{key}" for key in ("stage", "offload_optimizer.device", "offload_param.device")),
    *(f"optimizer.{key}" for key in ("type", "params.lr", "params.betas")),
    *("scheduler.type", "scheduler.params.total_num_steps", "bf16.enabled", "gradient_clipping"),
    *("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"),
]
FIELDS = {
    "podTemplate": POD,
    "cpuPodTemplate": POD,
    "deepspeed.config": DEEPSPEED,
    "training.extraArgs": ["adam_beta1", "beta", "lr_scheduler_kwargs.min_lr", "learning_rate", "hub_token"],
    "compute.extraArgs": ["tf32", "adam_beta1", "torch_compile"],
    "lora.extraArgs": ["init_lora_weights", "r", "use_dora", "target_parameters.0"],
    "dataset.templateArgs": ["enable_thinking", "messages"],
    "dataset.derive": ["prompt"],
    "env.0.valueFrom": ["secretKeyRef.name", "fieldRef.fieldPath"],
    "envFrom.0": ["secretRef.name", "prefix"],
}
SCALARS = [
    None,
    True,
    False,
    0,
    -1,
    3,
    0.5,
    1e300,
    2**63,
    10**400,
    "",
    "auto",
    "cpu",
    "trainer",
    "%s{",
    "\0é",
    "\ud83d",
]
DEEP = "zqdeep"


def random_value(choose, depth=2):
    kind = choose.randrange(8 if depth else 5)
    if kind < 5:
        return choose.choice(SCALARS) if kind else choose.choice([DEEP, [], {}])
    items = [random_value(choose, depth - 1) for _ in range(choose.randint(1, 3))]
    return items if kind == 5 else {str(choose.choice([*SCALARS[9:], "name"])): item for item in items}


def placed(path, value):
    for key in reversed(path):
        value = [value] if key == "0" else {key: value}
    return value


def random_manifest(choose, field):
    inner = choose.choice(FIELDS[field]).split(".")
    changes = placed([*field.split("."), *inner[: choose.randint(0, len(inner))]], random_value(choose))
    if "env" in changes:
        changes["env"][0]["name"] = "A"
    body, depth = manifest(**changes), choose.choice([10, 63, 300, 900, 1100, 200_000])
    opening, closing = choose.choice([("[", "]"), ('{"a": ', "}"), ('[{"a": ', "}]")])
    nested = f"{opening * depth}1{closing * depth}"
    if choose.random() < 0.5:
        return json.dumps(body).replace(f'"{DEEP}"', nested).replace(DEEP, "a")
    return yaml.safe_dump(body).replace(DEEP, nested)


@pytest.mark.parametrize("field", FIELDS)
def test_it_never_raises(finetune, field):
    choose, codes = random.Random(field), set()
    for _ in range(60):
        code, output, _ = finetune("validate", random_manifest(choose, field), "-o", "json")
        (verdict,) = json.loads(output)
        assert (code, verdict["valid"]) == ((1, False) if verdict["errors"] else (0, True))
        codes.add(code)
    assert codes == {0, 1}
