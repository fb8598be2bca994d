"""The trainer as a process on this machine, with the files and folders that a pod would mount."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from finetune_api.base import Document
from finetune_api.protocol.replies import R
from finetune_api.protocol.requests import MODULE, REQUEST_FILE
from finetune_api.spec import JobSpec
from finetune_cli.display.output import InputError
from finetune_cli.trainer.replies import read_replies

Claims = dict[str, Path]  # the folder that stands for each claim


@dataclass(frozen=True)
class TrainerProcess:
    """A trainer that works on one request."""

    process: "subprocess.Popen[str]"

    def replies(self, *types: type[R]) -> Iterator[R]:
        assert self.process.stdout
        return read_replies(self.process.stdout, *types)


class Workspace:
    """A temporary folder that stands for a pod's volumes. The trainers that are started in it share them."""

    def __init__(self, folder: Path, claims: Claims, manifest_folder: Path, spec: JobSpec | None) -> None:
        self._folder, self._manifest_folder = folder, manifest_folder
        self._variables = {each.name: each.value for each in (spec.env if spec else []) if each.value is not None}
        self.scratch, self.claims, self.config_maps = folder / "scratch", folder / "claims", folder / "configmaps"
        self.scratch.mkdir()
        self.claims.mkdir()
        for name, path in claims.items():
            if Path(name).name == name != "..":  # no URI can name any other
                (self.claims / name).symlink_to(path.absolute())

    @contextmanager
    def start(self, request: Document, files: dict[str, str]) -> Iterator[TrainerProcess]:
        """The trainer has a session of its own, so that Ctrl-C reaches the command alone. It ends with the context."""
        config = Path(tempfile.mkdtemp(dir=self._folder))
        for name, text in (files | {REQUEST_FILE: request.model_dump_json()}).items():
            (config / name).write_text(text, encoding="utf-8")
        with subprocess.Popen(
            [sys.executable, "-P", "-m", MODULE, f"--config={config}", f"--state={config}"],
            cwd=self._manifest_folder,
            env=os.environ | {"PYTHONUTF8": "1"} | self._variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
        ) as process:
            try:
                yield TrainerProcess(process)
            finally:
                process.kill()


@contextmanager
def open_workspace(claims: Claims, manifest_folder: Path, spec: JobSpec | None) -> Iterator[Workspace]:
    """Relative paths start from `manifest_folder`, and the trainer gets the variables of the spec's `env`."""
    if importlib.util.find_spec("trl") is None:
        raise InputError('This command needs the trainer extra. In a clone of the project: pip install ".[trainer]"')
    with tempfile.TemporaryDirectory(prefix="finetune-") as folder:
        yield Workspace(Path(folder), claims, manifest_folder, spec)
