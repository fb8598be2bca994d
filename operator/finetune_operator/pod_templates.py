"""The shape that the operator relies on in a user's pod template. The API server checks the rest."""

import json
from typing import Any

from finetune_api.base import Json
from finetune_api.catalog.traits import ROLES, Role
from finetune_api.protocol import labels
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.spec.job import WHOLE_MODELS
from finetune_operator.strategic_merge import strategic_merge

_CONTAINER = {
    "name": str,
    "env": [{"name": str, "valueFrom": {}}],
    "envFrom": [{}],
    "securityContext": {},
    "volumeMounts": [{"name": str, "mountPath": str}],
    "volumeDevices": [{"devicePath": str}],
    "ports": [{"containerPort": int}],
    "resources": {"requests": {}, "limits": {}, "claims": [{"name": str}]},
}
_NODE_AFFINITY = {
    "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [{}]}]},
    "preferredDuringSchedulingIgnoredDuringExecution": [{}],
}
_RESOURCE_CLAIM_KINDS = {"resourceClaimName": "ResourceClaim", "resourceClaimTemplateName": "ResourceClaimTemplate"}
_TEMPLATE = {
    "metadata": {"labels": {}, "annotations": {}},
    "spec": {
        "containers": [_CONTAINER],
        "initContainers": [_CONTAINER],
        "volumes": [{"name": str, "persistentVolumeClaim": {"claimName": str}}],
        "tolerations": [{}],
        "hostAliases": [{"ip": str}],
        "topologySpreadConstraints": [{"topologyKey": str}],
        "affinity": {"nodeAffinity": _NODE_AFFINITY},
        "securityContext": {},
        "resourceClaims": [{"name": str, **dict.fromkeys(_RESOURCE_CLAIM_KINDS, str)}],
        **{field: [{"name": str}] for field in ("imagePullSecrets", "schedulingGates")},
    },
}
_BARE_POD = {"metadata": {}, "spec": {"containers": [{"name": labels.CONTAINER}]}}
_SHAPE_NAMES = {dict: "a mapping", list: "a list", str: "text", int: "a number"}


def check_pod_templates(spec: JobSpec) -> None:
    for field, template in (("podTemplate", spec.pod_template), ("cpuPodTemplate", spec.cpu_pod_template)):
        for key in template.keys() - _TEMPLATE.keys():
            raise JobError(Reason.INVALID_SPEC, f"{field}.{key} is no field of a pod template; move it under spec.")
        _check_shape(field, template, _TEMPLATE)
        for container in (template.get("spec") or {}).get("containers") or []:
            name = container.get("name")
            if name == labels.CONTAINER and "$patch" in container:
                raise JobError(Reason.INVALID_SPEC, f"{field}: the container trainer takes no $patch; remove it.")
            if name != labels.CONTAINER and "image" not in container:
                raise JobError(
                    Reason.INVALID_SPEC,
                    f"{field}.spec.containers: {json.dumps(name)} has no image. To change the container that trains, "
                    f"name it {labels.CONTAINER}.",
                )
        merged = strategic_merge(_BARE_POD, template)
        names = [each.get("name") for each in merged.get("spec", {}).get("containers", [])]
        if "metadata" not in merged or labels.CONTAINER not in names:
            raise JobError(Reason.INVALID_SPEC, f"{field}: its $patch leaves no pod that trains; remove it.")


def template_claims(template: Json) -> list[str]:
    volumes = (template.get("spec") or {}).get("volumes") or []
    names = ((volume.get("persistentVolumeClaim") or {}).get("claimName") for volume in volumes)
    return [name for name in names if name]


def claims_of(spec: JobSpec, role: Role) -> dict[str, str]:
    """The claims that a pod mounts, each with a field that names it. Only prepare reads the rows' sources."""
    claims = dict.fromkeys(template_claims(spec.pod_template), "podTemplate")
    if not ROLES[role].on_devices:
        claims |= dict.fromkeys(template_claims(spec.cpu_pod_template), "cpuPodTemplate")
    for field, uri in spec.uris().items():
        if uri.scheme == "pvc" and (ROLES[role].reads_sources or field in (*WHOLE_MODELS, "cache.uri", "output.uri")):
            claims[uri.container] = field
    return claims


def trainer_resources(template: Json) -> Json:
    containers = (template.get("spec") or {}).get("containers") or []
    return next((each.get("resources") or {} for each in containers if each.get("name") == labels.CONTAINER), {})


def resource_claims_of(spec: JobSpec) -> list[tuple[str, str]]:
    """The kind and name of each object through which podTemplate claims devices for the trainer."""
    used = {claim.get("name") for claim in trainer_resources(spec.pod_template).get("claims") or []}
    return [
        (kind, claim[field])
        for claim in (spec.pod_template.get("spec") or {}).get("resourceClaims") or []
        for field, kind in _RESOURCE_CLAIM_KINDS.items()
        if claim.get("name") in used and claim.get(field)
    ]


def _check_shape(field: str, value: Any, shape: Any) -> None:
    expected: Any = shape if isinstance(shape, type) else type(shape)
    if not isinstance(value, expected):
        raise JobError(
            Reason.INVALID_SPEC, f"{field} is {json.dumps(value)[:100]}; it must be {_SHAPE_NAMES[expected]}."
        )
    if isinstance(shape, list):
        for index, item in enumerate(value):
            _check_shape(f"{field}[{index}]", item, shape[0])
    elif isinstance(shape, dict):
        for key in shape:
            # Null removes a field, and a pod cannot do without these three.
            if key in value and (value[key] is not None or key in ("metadata", "spec", "containers")):
                _check_shape(f"{field}.{key}", value[key], shape[key])
