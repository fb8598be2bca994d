import re
import runpy
import tomllib

import pytest
import yaml

from finetune_api import VERSION
from finetune_api.reasons import Reason, gist
from finetune_api.validation.crd import object_schema
from tests.support.environment import ROOT


def fields(schema, path=""):
    for name, child in schema.get("properties", {}).items():
        yield f"{path}.{name}", child
        yield from fields(child.get("items", child), f"{path}.{name}")


def test_the_generated_files_have_not_drifted():
    for path, text in runpy.run_path(ROOT / "scripts/generate.py")["generated_files"]().items():
        assert path.read_text() == text, f"{path.name} is stale: make generate"


@pytest.mark.parametrize("section", ["spec", "status"])
def test_every_field_has_a_description(section):
    assert [
        path for path, field in fields(object_schema()["properties"][section]) if not field.get("description")
    ] == []


def test_the_spec_has_no_default_that_would_show_as_drift():
    assert [path for path, field in fields(object_schema()["properties"]["spec"]) if "default" in field] == []


def test_the_manual_lists_every_reason_and_no_other():
    reasons, _warnings = (ROOT / "docs/reference/troubleshooting.md").read_text().split("\n## Warnings\n")
    listed = re.findall(r"^\| `(\w+)`", reasons, re.MULTILINE)
    assert sorted(listed) == sorted(Reason)


def test_the_package_and_the_chart_have_one_version():
    chart = yaml.safe_load((ROOT / "charts/finetune-operator/Chart.yaml").read_text())
    package = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert {chart["version"], chart["appVersion"], package["version"]} == {VERSION}


@pytest.mark.parametrize(
    ("characters", "kept"), [(40, "the key hf_secret is wrong"), (20, "the key hf_secret ..."), (12, "the key ...")]
)
def test_a_librarys_error_is_cut_between_words(characters, kept):
    assert gist(ValueError("the key hf_secret\n  is wrong"), characters) == kept
