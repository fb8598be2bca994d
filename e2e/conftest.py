import os
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from e2e.support import jobset_controller
from e2e.support.capture import capturing_phases
from e2e.support.kubectl import OPERATOR_NAMESPACE, OPERATOR_PODS, create_namespace, install_chart, kubectl
from e2e.support.project import Project
from e2e.support.training_operator import TrainingOperator, install_crd
from tests.support import servers


@pytest.fixture(scope="session", autouse=True)
def operator():
    if "CLUSTER_VOLUMES" not in os.environ:  # never a developer's own cluster
        pytest.skip("needs the project's own cluster: e2e/cluster/cluster.sh with pytest ...")
    create_namespace(OPERATOR_NAMESPACE)
    install_chart()
    folder = os.environ.get("FINETUNE_CAPTURE")
    with capturing_phases(folder) if folder else nullcontext():
        yield


@pytest.fixture(scope="module", autouse=True)
def quiet_operator(operator):
    yield
    log = kubectl("-n", OPERATOR_NAMESPACE, "logs", "-l", OPERATOR_PODS, "--tail=-1", check=False).stdout
    assert "Traceback" not in log
    assert "forbidden: User" not in log


@pytest.fixture(scope="module")
def training_operator():
    install_crd()
    with TrainingOperator() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def jobsets():
    if jobset_controller.is_really_installed():
        yield
        return
    jobset_controller.install_crd()
    with jobset_controller.JobSetController():
        yield


@pytest.fixture(scope="module")
def project(inputs):
    project = Project(inputs)
    yield project
    project.remove()


@pytest.fixture
def kubectl_plugin(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.fixture
def registry(project, tmp_path):
    """The nodes and the jobs trust it, and the Secret `push` has its password."""
    if os.environ["CLUSTER_FLAVOUR"] != "native":
        pytest.skip("only the native cluster's nodes can be made to trust a registry")
    with servers.registry(tmp_path, os.environ["CLUSTER_HOST"]) as server:
        host, authority = f"{server.address}:{server.port}", (tmp_path / "ca.crt").read_text()
        (trusted := Path(os.environ["CLUSTER_VOLUMES"]).with_name("k8s") / "certs.d" / host).mkdir(parents=True)
        (trusted / "ca.crt").write_text(authority)
        for name, password in (("push", servers.REGISTRY_PASSWORD), ("wrong", "not-the-password")):
            login = [f"--docker-server={host}", "--docker-username=tests", f"--docker-password={password}"]
            project.kubectl("create", "secret", "docker-registry", name, *login)
        install_chart(caBundle=authority)
        yield server
        install_chart()
