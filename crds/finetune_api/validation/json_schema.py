"""The CRD's schema as JSON Schema (draft 7), for editors and for Helm. It lacks the CEL rules."""

from finetune_api import API_VERSION, KIND
from finetune_api.base import Json
from finetune_api.validation.crd import object_schema

DRAFT = "http://json-schema.org/draft-07/schema#"


def manifest_schema() -> Json:
    fields = {
        "apiVersion": {"const": API_VERSION},
        "kind": {"const": KIND},
        "metadata": {"type": "object", "required": ["name"]},
        "spec": json_schema(object_schema()["properties"]["spec"]),
    }
    whole = {"type": "object", "required": list(fields), "additionalProperties": False}
    return {"$schema": DRAFT, "title": KIND, **whole, "properties": fields | {"status": {"type": "object"}}}


def json_schema(node: Json) -> Json:
    schema = {key: value for key, value in node.items() if not key.startswith("x-") and key != "nullable"}
    if "type" not in node:  # a quantity
        schema["type"] = ["string", "integer" if node.get("x-kubernetes-int-or-string") else "number"]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if node.get(exclusive):
            schema[exclusive] = schema.pop(bound)
    if "items" in node:
        schema["items"] = json_schema(node["items"])
    if "properties" in node:
        schema["properties"] = {name: json_schema(child) for name, child in node["properties"].items()}
        schema["additionalProperties"] = False
    return schema
