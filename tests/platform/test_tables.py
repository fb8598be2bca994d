"""What varies has one home. Import-linter holds the imports, and these tests hold the rest."""

import ast
import importlib.util

import pytest

from finetune_api.catalog.traits import BACKENDS, DEVICES, ENGINES, METHODS, ROLES
from finetune_api.spec import JobSpec
from tests.support.environment import ROOT

SOURCES = [path for folder in ("crds", "operator", "trainer_image") for path in (ROOT / folder).rglob("*.py")]
NAMES = {*METHODS, *DEVICES, *BACKENDS, *ROLES, "cuda", "hpu"}
VARYING = {"method", "accelerator", "backend", "role"}


def _name_of(node):
    return getattr(node, "attr", None) or getattr(node, "id", None)


@pytest.mark.parametrize(
    "module",
    [
        *(f"finetune_trainer.methods.{each.module}.trainer" for each in METHODS.values()),
        *(f"finetune_trainer.devices.{each.module}.device" for each in DEVICES.values()),
        *(f"finetune_trainer.engines.{each.module}" for each in dict.fromkeys(ENGINES.values())),
        *(f"finetune_operator.backends.{each}" for each in BACKENDS.values()),
    ],
)
def test_each_line_of_a_table_has_its_module(module):
    assert importlib.util.find_spec(module)


@pytest.mark.parametrize("name", METHODS)
def test_a_methods_section_of_the_spec_has_frozen_defaults(name):
    """Without them the section would be no part of the run's hash, and an edit of it would resume the old run."""
    assert (name in JobSpec.model_fields) == (METHODS[name].frozen_defaults is not None)


def test_no_code_compares_a_name_from_a_table():
    found = []
    for path in (each for each in SOURCES if "importing" not in each.parts):  # that writes specs, and so their names
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Compare) and _name_of(node.left) in VARYING:
                constants = {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}
                found += [f"{path.name}:{node.lineno}"] * bool(constants & NAMES)
    assert found == []


def test_the_trainer_prints_only_what_another_program_reads():
    printing = {
        f"{path.parent.name}/{path.name}"
        for path in (ROOT / "trainer_image").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and _name_of(node.func) == "print"
    }
    assert printing == {"agent/logs.py", "commands/__main__.py", "export/programs.py"}
