"""Starts the trainer on this machine with the files that a pod would mount, and reads its replies wherever it ran."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from finetune_api.base import Document
from finetune_api.harmless_text import one_line
from finetune_api.protocol.replies import R, Refusal, decode
from finetune_api.protocol.requests import MODULE, REQUEST_FILE
from finetune_api.reasons import gist
from finetune_api.spec import JobSpec
from finetune_cli.display.output import InputError

Claims = dict[str, Path]  # the folder that stands for each claim
ClaimOption = Annotated[list[str] | None, typer.Option(metavar="NAME=DIR", help="The folder for pvc://NAME.")]


def parse_claims(options: list[str] | None) -> Claims:
    claims = {}
    for text in options or []:
        name, _, folder = text.partition("=")
        if not name or not folder:
            raise typer.BadParameter(f"{text} is not NAME=DIR.", param_hint="--claim")
        claims[name] = Path(folder).expanduser()
    return claims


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
    def start(self, request: Document, files: dict[str, str]) -> Iterator[subprocess.Popen[str]]:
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
                yield process
            finally:
                process.kill()


def require_the_trainer() -> None:
    if importlib.util.find_spec("trl") is None:
        raise InputError('This command needs the trainer extra. In a clone of the project: pip install ".[trainer]"')


@contextmanager
def open_workspace(claims: Claims, manifest_folder: Path, spec: JobSpec | None) -> Iterator[Workspace]:
    """Relative paths start from `manifest_folder`, and the trainer gets the variables of the spec's `env`."""
    require_the_trainer()
    with tempfile.TemporaryDirectory(prefix="finetune-") as folder:
        yield Workspace(Path(folder), claims, manifest_folder, spec)


class NoReplyError(InputError):
    """The trainer ended before its last reply, as it does when it is killed."""

    def __init__(self, last_line: str) -> None:
        super().__init__(f"The trainer ended with no answer. {one_line(gist(last_line))}".strip())
        self.last_line = last_line


def read_replies(lines: Iterable[str], *types: type[R]) -> Iterator[R]:
    """The replies of those types. The caller stops at the last one that it expects, so the lines' end is an error."""
    last_line = ""
    for reply in decode(lines, *types):
        if isinstance(reply, Refusal):
            raise InputError(reply.message)
        if isinstance(reply, str):
            last_line = reply.strip() or last_line
        else:
            yield reply
    raise NoReplyError(last_line)


def replies_of(trainer: subprocess.Popen[str], *types: type[R]) -> Iterator[R]:
    assert trainer.stdout
    return read_replies(trainer.stdout, *types)
