"""Manifests for tests."""

from finetune_api import API_VERSION, KIND
from finetune_operator.planning.deepspeed_input import merged

SMALLEST = {
    "model": {"uri": "hf://org/model"},
    "dataset": {"uri": "hf://org/data"},
    "output": {"uri": "pvc://models/out"},
}


def manifest(name="job", base=SMALLEST, **changes):
    spec = _without_none(merged(base, changes))
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec}


def _without_none(value):
    return (
        {key: _without_none(item) for key, item in value.items() if item is not None}
        if isinstance(value, dict)
        else value
    )


def env(**variables):
    return [{"name": name, "value": str(value)} for name, value in variables.items()]
