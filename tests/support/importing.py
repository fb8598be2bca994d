"""Configs for `finetune import`, and a way to run it."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from finetune_cli.app import main
from finetune_cli.manifest.files import read_manifest_file

TRL = {"model_name_or_path": "acme/base", "dataset_name": "acme/tickets"}
AXOLOTL = {"base_model": "acme/base", "datasets": [{"path": "acme/tickets", "type": "alpaca"}], "learning_rate": 1e-4}
LLAMA_FACTORY = {"model_name_or_path": "acme/base", "stage": "sft", "do_train": True, "dataset": "tickets"}


@dataclass
class Imported:
    code: int
    out: str
    err: str

    @property
    def spec(self):
        """Of a manifest that `validate` accepts."""
        assert self.code == 0, self.err
        Path("imported.yaml").write_text(self.out)
        [job] = read_manifest_file("imported.yaml").valid_jobs()
        return job.spec.as_written()

    def named(self, kind):
        lines = [line.split(": ")[1] for line in self.err.splitlines() if line.startswith(f"{kind}: ")]
        return {setting for line in lines for setting in line.split(", ")}

    @property
    def refusal(self):
        assert (self.code, self.out) == (1, "")
        return self.err


class Importer:
    """Works in an empty folder, but for a dataset_info.json."""

    def __init__(self, monkeypatch, capsys, folder):
        self._monkeypatch, self._capsys = monkeypatch, capsys
        monkeypatch.chdir(folder)
        self.write("data/dataset_info.json", {"tickets": {"file_name": "tickets.json"}})

    def write(self, name, content):
        if isinstance(content, dict):
            content = json.dumps(content) if name.endswith(".json") else yaml.safe_dump(content)
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def config(self, content, *options):
        return self.call(self.write("config.yaml", content), *options)

    def call(self, *words):
        self._monkeypatch.setattr(sys, "argv", ["finetune", "import", *words])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return Imported(exit_info.value.code, *self._capsys.readouterr())
