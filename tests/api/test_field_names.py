"""Every field that a message or a page names is one that a job has."""

import ast
import re

import pytest

from finetune_api.validation.crd import object_schema
from tests.support.environment import ROOT

SPEC = object_schema()["properties"]["spec"]
SECTIONS = [name for name, schema in SPEC["properties"].items() if "properties" in schema]
DOTTED_NAME = re.compile(rf"(?<![\w./-])(?:spec\.)?((?:{'|'.join(SECTIONS)})(?:\.[a-z]\w*(?:\[[^\]\s]*\])?)+)")
FILE_ENDINGS = ("json", "jsonl", "py", "md", "safetensors", "gguf", "yaml", "model", "bin")


def exists(name):
    schema = SPEC
    for part in re.sub(r"\[[^\]]*\]", "", name).split("."):
        schema = schema.get("items", schema)
        if schema.get("x-kubernetes-preserve-unknown-fields") and "properties" not in schema:
            return True
        if (schema := schema.get("properties", {}).get(part) or schema.get("additionalProperties")) is None:
            return False
    return True


def unknown_fields(text):
    names = DOTTED_NAME.findall(text)
    return [name for name in names if name.rpartition(".")[2] not in FILE_ENDINGS and not exists(name)]


def sentences_in(path):
    """Its strings of several words, which leaves out the names of modules, weights and other tools' settings."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value:
            yield node.lineno, node.value


def test_a_field_that_does_not_exist_is_found():
    text = "Set compute.nodeSelector, compute.nodes, dataset.sources[0].url or training.extraArgs.seed in model.json."
    assert unknown_fields(text) == ["compute.nodeSelector", "dataset.sources[0].url"]


@pytest.mark.parametrize("folder", ["crds", "operator", "trainer_image"])
def test_messages_name_only_fields_that_exist(folder):
    unknown = [
        f"{path.relative_to(ROOT)}:{line} {name}"
        for path in (ROOT / folder).rglob("*.py")
        for line, text in sentences_in(path)
        for name in unknown_fields(text)
    ]
    assert not unknown, "\n".join(unknown)


def test_the_manual_names_only_fields_that_exist():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    pages.remove(ROOT / "docs/reference/fields.md")  # it is generated, and has the status's fields too
    unknown = [f"{page.name} {name}" for page in pages for name in unknown_fields(page.read_text())]
    assert not unknown, "\n".join(unknown)
