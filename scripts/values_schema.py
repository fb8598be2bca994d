"""The schema of the chart's values, which values.yaml explains."""

from finetune_api.base import Json
from finetune_api.catalog.cuda_builds import CUDA_BUILDS
from finetune_api.catalog.traits import DEVICES
from finetune_api.validation.json_schema import DRAFT, manifest_schema
from finetune_operator.job_defaults import FIELDS

_TEXT, _FLAG, _MAPPING = {"type": "string"}, {"type": "boolean"}, {"type": "object"}
_MAPPINGS = {"type": "array", "items": _MAPPING}
_LABELS = {"type": "object", "additionalProperties": _TEXT}


def values_schema() -> Json:
    spec = manifest_schema()["properties"]["spec"]["properties"]
    return {"$schema": DRAFT} | _only(
        imageRegistry=_text("^[^ ]*[^ /]$"),
        image=_TEXT,
        imagePullSecrets=_MAPPINGS,
        trainerImages=_only(**dict.fromkeys(DEVICES, _TEXT)),
        cudaVersion={"enum": sorted(CUDA_BUILDS)},
        jobDefaults=_only(**{field: spec[field] for field in FIELDS}),
        hubEndpoint=_text("^(https?://.+)?$"),
        caBundle=_text("^$|-----BEGIN CERTIFICATE-----") | {"not": {"pattern": "PRIVATE KEY"}, "maxLength": 500_000},
        propagateLabels=_names("^([-a-z0-9.]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"),
        watchNamespaces=_names("^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"),
        fsGroup={"type": ["integer", "null"], "minimum": 0},
        networkPolicy=_only(enabled=_FLAG, agentFrom=_MAPPINGS),
        aggregateRoles=_FLAG,
        serviceMonitor=_only(enabled=_FLAG, interval=_text("^[0-9]+[smh]$"), labels=_LABELS),
        prometheusRule=_only(enabled=_FLAG, labels=_LABELS),
        dashboard=_only(enabled=_FLAG, labels=_LABELS),
        replicas={"type": "integer", "minimum": 0},
        resources=_MAPPING,
        podSecurityContext=_MAPPING,
        priorityClassName=_TEXT,
        nodeSelector=_LABELS,
        tolerations=_MAPPINGS,
        affinity=_MAPPING,
        **{"global": _MAPPING, "enabled": _FLAG},  # what a parent chart passes down
    )


def _only(**fields: Json) -> Json:
    return {"type": "object", "additionalProperties": False, "properties": fields}


def _text(pattern: str) -> Json:
    return {"type": "string", "pattern": pattern}


def _names(pattern: str) -> Json:
    return {"type": "array", "uniqueItems": True, "items": _text(pattern)}
