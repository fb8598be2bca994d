import os

import pytest

from e2e.support.kubectl import OPERATOR_NAMESPACE, create_namespace, install_chart, kubectl
from e2e.support.project import Project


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


@pytest.fixture(scope="module")
def project(inputs):
    project = Project(inputs)
    yield project
    project.remove()
