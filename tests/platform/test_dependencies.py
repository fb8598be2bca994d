"""What the code imports is declared in pyproject.toml, and not only brought along by something else."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.environment import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
LISTS = {"base": PROJECT["project"]["dependencies"]} | PROJECT["project"]["optional-dependencies"]
LISTS |= PROJECT["dependency-groups"]
OURS = ("finetune", "tests", "e2e", "benchmarks", "scripts", "flash_on_a_cpu")
# The Gaudi image, a peer's own environment, and scripts/install-triton.sh.
FROM_ELSEWHERE = {"habana_frameworks", "unsloth", "triton"}


@pytest.fixture(scope="module")
def providers():
    return {module: set(map(canonicalize_name, names)) for module, names in packages_distributions().items()}


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def is_third_party(module):
    return not (module in sys.stdlib_module_names or module.startswith(OURS) or module in FROM_ELSEWHERE)


@pytest.mark.parametrize(
    ("files", "lists"),
    [
        (["crds/**/*.py", "operator/**/*.py"], ["base"]),
        (["crds/**/*.py", "trainer_image/**/*.py"], ["trainer", "cuda"]),  # all that the trainer images hold
        (["*.py", "tests/**/*.py", "e2e/**/*.py", "benchmarks/**/*.py", "scripts/**/*.py"], list(LISTS)),
    ],
    ids=["operator", "trainer", "development"],
)
def test_every_imported_package_is_declared(providers, files, lists):
    declared = {canonicalize_name(Requirement(line).name) for name in lists for line in LISTS[name]}
    undeclared = {
        module: str(path.relative_to(ROOT))
        for pattern in files
        for path in ROOT.glob(pattern)
        for module in imported_modules(path)
        if is_third_party(module) and not declared & providers.get(module, {canonicalize_name(module)})
    }
    assert not undeclared, f"Add these to pyproject.toml, and run make lock: {undeclared}"


@pytest.mark.parametrize(
    ("name", "lock"),
    [
        ("base", "operator/requirements.lock"),
        ("trainer", "trainer_image/cuda.lock"),
        ("trainer", "trainer_image/cpu.lock"),
        ("cuda", "trainer_image/kernels.lock"),
        ("dev", "requirements-dev.lock"),
        ("servers", "tests/support/servers.lock"),
    ],
)
def test_each_lock_meets_its_list(name, lock):
    pinned = dict(line.split("==") for line in (ROOT / lock).read_text().split())
    wanted = [(each, pinned.get(canonicalize_name(each.name))) for each in map(Requirement, LISTS[name])]
    assert [str(each) for each, version in wanted if not (version and version in each.specifier)] == [], "make lock"
