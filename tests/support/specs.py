"""Manifests for tests."""

from finetune_api import API_VERSION, KIND
from finetune_operator.planning.deepspeed_input import merged

SMALLEST = {
    "model": {"uri": "hf://org/model"},
    "dataset": {"uri": "hf://org/data"},
    "output": {"uri": "pvc://models/out"},
}


def manifest(name="job", base=SMALLEST, **changes):
    spec = {key: value for key, value in merged(base, changes).items() if value is not None}
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec}


def env(**variables):
    return [{"name": name, "value": str(value)} for name, value in variables.items()]
