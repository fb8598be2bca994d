import sys

import pytest

from finetune_cli.app import main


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
