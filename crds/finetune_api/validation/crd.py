"""The CustomResourceDefinition, generated from the pydantic models."""

import json
from functools import cache

from pydantic import BaseModel

from finetune_api import GROUP, KIND, PLURAL
from finetune_api.base import Json, rule, rules
from finetune_api.spec import JobSpec
from finetune_api.status.job import JobStatus

_COLUMNS = {
    "Phase": ".status.phase",
    "Progress": ".status.display.progress",
    "Loss": ".status.display.loss",
    "ETA": ".status.display.eta",
    "Reason": ".status.reason",
    "Score": ".status.display.score",
}


def custom_resource_definition() -> Json:
    columns = [{"name": name, "type": "string", "jsonPath": path} for name, path in _COLUMNS.items()]
    version = {
        "name": "v1alpha1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            *columns,
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ],
        "schema": {"openAPIV3Schema": object_schema()},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURAL}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": KIND, "plural": PLURAL, "singular": KIND.lower(), "shortNames": ["ftj"]},
            "versions": [version],
        },
    }


@cache
def object_schema() -> Json:
    spec = _schema_of(JobSpec, "What to train, how and when.", name_defaults=True)
    # Kept, so that the operator can refuse `lora:` with nothing after it rather than train every weight.
    spec["properties"]["lora"]["nullable"] = True

    # kstatus takes an object with no status for healthy, so a new job gets one that is behind its spec.
    status = _schema_of(JobStatus, "How the job stands.", name_defaults=False)
    status["default"] = {}
    status["properties"]["observedGeneration"]["default"] = -1
    return {
        "type": "object",
        "description": "Fine-tunes a language model.",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": spec,
            "status": status,
        },
        **rules(rule("self.metadata.name.size() <= 63", "metadata.name becomes a label; keep it to 63 characters")),
    }


def _schema_of(model: type[BaseModel], description: str, *, name_defaults: bool) -> Json:
    source = model.model_json_schema()

    def structural(node: Json) -> Json:
        """pydantic's JSON Schema, as the subset of OpenAPI 3.0 that a CRD takes."""
        node = dict(node)
        if "anyOf" in node:
            (only,) = (option for option in node.pop("anyOf") if option.get("type") != "null")
            node = only | node
        if "$ref" in node:
            node = source["$defs"][node.pop("$ref").rpartition("/")[2]] | node
        node.pop("title", None)
        node.pop("$defs", None)
        node.pop("propertyNames", None)

        # A default in the CRD would be written into stored specs, where GitOps tools see it as drift.
        default = node.pop("default", None)
        if "description" in node:
            node["description"] = " ".join(node["description"].split())
            if name_defaults and default not in (None, []) and not isinstance(default, dict):
                node["description"] += f" Default: {default if isinstance(default, str) else json.dumps(default)}."

        if "const" in node:
            node["enum"] = [node.pop("const")]
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if exclusive in node:
                node[bound], node[exclusive] = node[exclusive], True
        if node.get("maximum", 0) >= 2**63:  # the API server's own limit, and one that it cannot read
            del node["maximum"], node["exclusiveMaximum"]

        others = node.pop("additionalProperties", False)
        if others is True:
            node["x-kubernetes-preserve-unknown-fields"] = True
        elif others:
            node["additionalProperties"] = structural(others)
        if "items" in node:
            node["items"] = structural(node["items"])
        if "properties" in node:
            node["properties"] = {name: structural(child) for name, child in node["properties"].items()}
        return node

    return structural(source | {"description": description})
