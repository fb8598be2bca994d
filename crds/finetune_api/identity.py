"""A run's identity: WHAT is trained, as against HOW and WHEN it runs."""

import hashlib
import json

from finetune_api.base import Json
from finetune_api.catalog.traits import METHODS
from finetune_api.spec import JobSpec
from finetune_api.spec.exports import FP8
from finetune_api.spec.teacher import OF_THE_ASKING

_METHOD_DEFAULTS = {name: each.frozen_defaults for name, each in METHODS.items() if each.frozen_defaults is not None}
WHAT = (
    "model",
    "tokenizer",
    "dataset",
    "method",
    *_METHOD_DEFAULTS,
    "lora",
    "training",
    "trigger",
    "runName",
    "output",
)
WHEN = (
    "schedule",
    "timeZone",
    "suspend",
    "backoffLimit",
    "maxRunSeconds",
    "startDeadlineSeconds",
    "stallSeconds",
    "ttlSecondsAfterFinished",
)
MAX_LENGTH, EPOCHS = "dataset.maxLength", "training.epochs"
LEARNING_RATE, OVERLAP = "training.learningRate", "dataset.eval.overlap"

# Run folders are named by a hash that leaves these out. Add a new field's default; never change one.
_SOURCE_DEFAULTS: Json = {
    "revision": "main",
    "split": "train",
    "format": "auto",
    "columns": {},
    "derive": {},
    "weight": 1,
}
_REWARD_DEFAULTS: Json = {"weight": 1, "type": "function"}
FROZEN_DEFAULTS: Json = {
    "model": {"revision": "main", "quantization": "none", "trustRemoteCode": False},
    "tokenizer": {"addTokens": [], "specialTokens": {}},
    "dataset": {
        **_SOURCE_DEFAULTS,
        "packing": "none",
        "template": "auto",
        "templateArgs": {},
        "maxLength": 2048,
        "lossOn": "auto",
        "teacher": {"maxTokens": 4096},
    },
    "method": "sft",
    **_METHOD_DEFAULTS,
    "lora": {
        "r": 16,
        "alpha": 32,
        "dropout": 0,
        "targetModules": ["all-linear"],
        "modulesToSave": [],
        "from": {"revision": "main"},
        "extraArgs": {},
    },
    "training": {
        "epochs": 1,
        "scheduler": "cosine",
        "warmupRatio": 0.03,
        "optimizer": "adamw",
        "weightDecay": 0,
        "maxGradNorm": 1,
        "precision": "auto",
        "seed": 42,
        "earlyStopping": {"patience": 3, "minDelta": 0},
        "extraArgs": {},
    },
}


def what_is_trained(spec: JobSpec) -> Json:
    """WHAT, less its defaults and the run folder's place: a folder that is moved still holds the same run."""
    written = {key: value for key, value in spec.to_json().items() if key in WHAT and key not in ("output", "runName")}
    if spec.learning_rate == spec.default_learning_rate:
        written["training"].pop("learningRate", None)
    written["dataset"].get("eval", {}).pop("overlap", None)  # one of changed_defaults
    for name in OF_THE_ASKING:
        written["dataset"].get("teacher", {}).pop(name, None)
    if sources := [_without_defaults(each, _SOURCE_DEFAULTS) for each in written["dataset"].pop("sources", [])]:
        written["dataset"] |= sources[0] if len(sources) == 1 else {"sources": sources}
    if spec.grpo:
        written["grpo"]["rewards"] = [_without_defaults(each, _REWARD_DEFAULTS) for each in written["grpo"]["rewards"]]
        for reward in written["grpo"]["rewards"]:
            reward.pop("secret", None)
    what = _without_defaults(written, FROZEN_DEFAULTS)
    if spec.lora:
        what.setdefault("lora", {})
    if spec.training.early_stopping:
        what.setdefault("training", {}).setdefault("earlyStopping", {})
    return what


def what_hash(namespace: str, spec: JobSpec) -> str:
    return digest([namespace, what_is_trained(spec), spec.output.uri.rstrip("/"), spec.run_name])


def how_hash(spec: JobSpec) -> str:
    # Defaults are left out so that a release with a new field restarts nothing.
    changed = spec.with_compute(price_per_device_hour=None).model_dump(mode="json", exclude_defaults=True)
    how = {key: value for key, value in changed.items() if key not in (*WHAT, *WHEN, "evaluation")}
    return digest([how, changed["output"].get("samples")])


def publishing_hash(spec: JobSpec) -> str:
    """Of the fields whose edit publishes a finished run again. Only the trackers among them restart training."""
    fields = {"output": {"merge", "alias", "hub", "exports", "image", "keep_runs"}, "reporting": {"mlflow"}}
    changed = spec.model_dump(mode="json", exclude_defaults=True, include=fields)
    return digest({section: values for section, values in changed.items() if values})


def evaluation_hash(spec: JobSpec) -> str | None:
    """Of the fields whose edit evaluates a finished run again, and restarts no training."""
    if spec.evaluation is None:
        return None
    on_the_devices = [FP8] * spec.exports(FP8)  # the export that an evaluation has answer
    return digest([spec.evaluation.model_dump(mode="json", exclude_defaults=True), spec.output.alias, *on_the_devices])


def run_name(namespace: str, name: str, spec: JobSpec) -> str:
    return spec.run_name or f"{name}-{what_hash(namespace, spec)}"


def changed_defaults(spec: JobSpec) -> Json:
    """What the spec has written, or None, in each field whose default is no longer the frozen one.

    A hash is the same with the frozen default written out as with the field unset, so run.json tells those runs apart.
    """
    return {
        MAX_LENGTH: spec.dataset.max_length,
        EPOCHS: spec.training.epochs,
        LEARNING_RATE: spec.training.learning_rate,
        OVERLAP: spec.dataset.eval.overlap if spec.dataset.eval else None,
    }


def written_defaults(spec: JobSpec) -> dict[str, bool]:
    """What tells one spec's `changed_defaults` from those of another with the same hash."""
    written = changed_defaults(spec)
    return {field: value is not None for field, value in written.items()} | {"keepsOverlap": written[OVERLAP] == "keep"}


def folder_suffixes(written: Json) -> dict[str, str]:
    """For each field of `changed_defaults`, what a run adds to its folder's name if one that differs there has it."""
    return {field: f"-{digest([field, value])[:4]}" for field, value in written.items()}


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def _without_defaults(values: Json, defaults: Json) -> Json:
    kept = {}
    for key, value in values.items():
        if isinstance(defaults.get(key), dict):
            if remainder := _without_defaults(value, defaults[key]):
                kept[key] = remainder
        elif key not in defaults or value != defaults[key]:
            kept[key] = value
    return kept
