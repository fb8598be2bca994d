import sys
import threading

import pytest

from finetune_cli.app import main
from tests.support.api_stand_in import ApiStandIn
from tests.support.importing import Importer
from tests.support.watched_jobs import write_kubeconfig


@pytest.fixture
def finetune(monkeypatch, capsys, tmp_path):
    """Runs the command on a manifest's text. Returns the exit code, standard output and standard error."""

    def call(command, text, *options):
        path = tmp_path / "job.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        monkeypatch.setattr(sys, "argv", ["finetune", command, str(path), *options])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def api(monkeypatch, tmp_path):
    """A stand-in for the API server, which KUBECONFIG names."""
    with ApiStandIn() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("KUBECONFIG", write_kubeconfig(tmp_path / "config", server.url, {"token": server.token}))
        for name in ("KUBERNETES_SERVICE_HOST", "FINETUNE_OPERATOR_NAMESPACE", "FORCE_COLOR"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr("finetune_operator.kube.user_client._RETRY_SECONDS", 0.01)
        monkeypatch.setattr("finetune_cli.cluster.pod_logs._RECONNECT_SECONDS", 0.01)
        yield server
        server.shutdown()


@pytest.fixture
def command(api, monkeypatch, capsys):
    """Runs the command against `api`. Returns the exit code, standard output and standard error."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["finetune", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs `finetune import`."""
    return Importer(monkeypatch, capsys, tmp_path)
