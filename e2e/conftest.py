import os

import pytest

from e2e.support.kubectl import OPERATOR_NAMESPACE, create_namespace, install_chart, kubectl
from e2e.support.project import Project
from tests.support.tiny_model import build_faulty_model, build_model, pairs, write_jsonl


@pytest.fixture(scope="session", autouse=True)
def operator():
    if "CLUSTER_VOLUMES" not in os.environ:  # never a developer's own cluster
        pytest.exit("These tests run in the project's own cluster: make e2e", returncode=1)
    create_namespace(OPERATOR_NAMESPACE)
    install_chart()
    yield
    log = kubectl("-n", OPERATOR_NAMESPACE, "logs", "deployment/finetune").stdout
    assert "Traceback" not in log
    assert "forbidden: User" not in log


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    build_model(folder / "model")
    build_model(folder / "base", chat_template=None, tied=False)
    build_faulty_model(folder / "faulty")
    write_jsonl(folder / "train.jsonl", pairs(27))
    write_jsonl(folder / "eval.jsonl", pairs(7, seed=1))
    return folder


@pytest.fixture(scope="module")
def project(inputs):
    project = Project(inputs)
    yield project
    project.remove()
