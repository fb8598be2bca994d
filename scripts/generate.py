"""Writes the files that are generated from the pydantic models."""

import json
from collections.abc import Iterator
from pathlib import Path

import yaml

from finetune_api.base import Json
from finetune_api.validation.crd import custom_resource_definition, object_schema
from finetune_api.validation.json_schema import manifest_schema
from scripts.values_schema import values_schema

ROOT = Path(__file__).parents[1]
NOTICE = "Generated from crds/finetune_api by `make generate`; do not edit."


class _WithoutAliases(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def generated_files() -> dict[Path, str]:
    crd = custom_resource_definition()
    # In the chart it is a template, since Helm never upgrades crds/. Deleting it would delete every job.
    kept = crd | {"metadata": crd["metadata"] | {"annotations": {"helm.sh/resource-policy": "keep"}}}
    return {
        ROOT / "crds/finetunejobs.yaml": _yaml(crd),
        ROOT / "charts/finetune-operator/templates/crd.yaml": _as_helm_text(_yaml(kept)),
        ROOT / "crds/finetunejob.schema.json": _json(manifest_schema()),
        ROOT / "charts/finetune-operator/values.schema.json": _json(values_schema()),
        ROOT / "docs/reference/fields.md": _reference(),
    }


def _yaml(document: Json) -> str:
    return f"# {NOTICE}\n" + yaml.dump(document, Dumper=_WithoutAliases, sort_keys=False, width=120)


def _as_helm_text(text: str) -> str:
    """Descriptions quote Jinja, whose braces Helm would take for its own."""
    return text.replace("{{", "{{`{{`}}")


def _json(schema: Json) -> str:
    return json.dumps({"$comment": NOTICE} | schema, indent=2) + "\n"


def _reference() -> str:
    lines = [f"<!-- {NOTICE} -->", "# Fields", "", "`kubectl explain ftj.spec` prints the same."]
    for section in ("spec", "status"):
        lines += ["", f"## {section}", "", "| Field | Type | Meaning |", "|---|---|---|"]
        lines += _rows("", object_schema()["properties"][section])
    return "\n".join(lines) + "\n"


def _rows(prefix: str, schema: Json) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        kind = ", ".join(f"`{choice}`" for choice in field.get("enum", [])) or field.get("type", "quantity")
        required = " Required." if not prefix.endswith("[].") and name in schema.get("required", []) else ""
        yield f"| `{prefix}{name}` | {kind} | {field['description']}{required} |"
        if name != "ledger":
            yield from _rows(
                f"{prefix}{name}[]." if "items" in field else f"{prefix}{name}.", field.get("items", field)
            )


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
