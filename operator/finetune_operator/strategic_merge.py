"""Strategic merge, for the lists of a pod template. The API server offers it only on objects that it stores."""

import copy
from typing import Any

from finetune_api.base import Json

# From the patchMergeKey tags of core/v1. Every other list is replaced whole.
_MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "volumes": "name",
    "env": "name",
    "imagePullSecrets": "name",
    "schedulingGates": "name",
    "resourceClaims": "name",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
# An item of these has one source out of several, so merging two would give an invalid one.
_ITEMS_REPLACED = ("volumes", "env")


def strategic_merge(base: Json, patch: Json, *, keep_directives: bool = False) -> Json:
    """With `keep_directives`, both are patches, and the result is the one patch that does what they do in turn."""
    if keep_directives and "$patch" in patch:
        return copy.deepcopy(patch)
    result = {} if patch.get("$patch") == "replace" else copy.deepcopy(base)
    for key, value in patch.items():
        if key == "$patch":
            continue
        if not keep_directives and (value is None or (isinstance(value, dict) and value.get("$patch") == "delete")):
            result.pop(key, None)
        elif isinstance(value, dict):
            inner = result[key] if isinstance(result.get(key), dict) else {}
            result[key] = strategic_merge(inner, value, keep_directives=keep_directives)
        elif key in _MERGE_KEYS and isinstance(value, list) and all(isinstance(item, dict) for item in value):
            result[key] = _merge_list(key, result.get(key) or [], value, keep_directives)
        else:
            result[key] = copy.deepcopy(value)
    return result


def _merge_list(field: str, base: list[Json], patch: list[Json], keep_directives: bool) -> list[Json]:
    merge_key = _MERGE_KEYS[field]
    items: dict[Any, Json] = {item.get(merge_key): item for item in base}
    for item in patch:
        identity = item.get(merge_key)
        if item.get("$patch") == "delete" and not keep_directives:
            items.pop(identity, None)
        else:
            under = {} if field in _ITEMS_REPLACED else items.get(identity, {})
            items[identity] = strategic_merge(under, item, keep_directives=keep_directives)
    return list(items.values())
