"""Starts the trainer's agent on this machine, with the files that a pod would mount."""

import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import current_thread, main_thread
from typing import Annotated, Literal

import typer

from finetune_api.base import Json
from finetune_api.identity import run_name
from finetune_api.protocol.job_file import Holder, JobFile
from finetune_api.reasons import JobError
from finetune_api.spec import JobSpec
from finetune_api.status.plan import Plan
from finetune_api.status.reports import Outcome
from finetune_cli.display.output import InputError
from finetune_cli.display.text import print_note
from finetune_cli.manifest.files import ManifestFile, read_manifest_file
from finetune_operator.job import Job
from finetune_operator.manifests.workloads import config_files

FileArgument = Annotated[str, typer.Argument(help="A manifest with one FineTuneJob. Paths in it are relative to it.")]
ClaimOption = Annotated[list[str] | None, typer.Option(metavar="NAME=DIR", help="The folder for pvc://NAME.")]
# The fields whose claims a command cannot do without.
Needs = Literal["model", "inputs", "everything"]


@contextmanager
def local_trainer(file: str | ManifestFile, claims: list[str] | None, *, needs: Needs) -> Iterator["LocalTrainer"]:
    folders = dict(map(parse_claim, claims or []))
    manifest = read_manifest_file(file) if isinstance(file, str) else file
    job = manifest.only_job()
    for name, field in job.spec.containers("job").items():
        raise InputError(
            f"{field}: only a cluster knows job://{name}. Name that job's model/ or adapter/ folder instead."
        )
    check_the_trainer_is_installed()
    with tempfile.TemporaryDirectory(prefix="finetune-") as folder:
        try:
            yield LocalTrainer(manifest, job, folders, Path(folder), needs=needs)
        except JobError as error:
            raise InputError(f"{error.reason}: {error.message}") from error


def check_the_trainer_is_installed() -> None:
    if importlib.util.find_spec("trl") is None:
        raise InputError('This command needs the trainer extra. In a clone of the project: pip install ".[trainer]"')


def unless_failed(outcome: Outcome) -> Outcome:
    if outcome.failure:
        raise InputError(f"{outcome.failure.reason}: {outcome.failure.message}")
    if outcome.kind == "Stopped":
        step = outcome.report and outcome.report.latest_checkpoint
        raise InputError(f"Stopped. Running it again {f'resumes from step {step}' if step else 'goes on'}.")
    return outcome


def parse_claim(text: str) -> tuple[str, Path]:
    name, _, folder = text.partition("=")
    if not name or not folder:
        raise typer.BadParameter(f"{text} is not NAME=DIR.", param_hint="--claim")
    return name, Path(folder).expanduser()


class LocalTrainer:
    def __init__(
        self, manifest: ManifestFile, job: Job, claims: dict[str, Path], folder: Path, *, needs: Needs
    ) -> None:
        self.manifest = manifest
        self.job = job
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        self.row_limit: int | None = None  # the tokens of the longest row that the devices hold
        self._folder_suffix = ""
        self._folder = folder
        self._owner = uuid.uuid4().hex
        self._mount_claims(claims, needs)
        self._mount_config_maps(manifest, needs)

    def deepspeed_text(self, *, required: bool) -> str | None:
        text, reference = self.manifest.deepspeed_text(self.job), self.job.spec.deepspeed.config_map_ref
        if reference and text is None:
            problem = f"deepspeed.configMapRef names {reference.name}/{reference.key}"
            if required:
                raise InputError(f"{problem}. Put it in {self.manifest.name} too.")
            print_note(f"{problem}, which is not in {self.manifest.name}, and so is left out.")
        return text

    def start(
        self,
        role: str,  # a pod's, or preview, survey or devices
        spec: JobSpec,
        plan: Plan | None = None,
        deepspeed: Json | None = None,
        preview_rows: int | None = None,
    ) -> Outcome:
        pod = Path(tempfile.mkdtemp(dir=self._folder))
        job_file = JobFile(
            name=self.job.name,
            run_name=run_name(self.job.namespace, self.job.name, spec) + self._folder_suffix,
            row_limit=self.row_limit,
            holder=Holder(owner=self._owner, attempt=1),
            spec=spec,
            plan=plan,
            preview_rows=preview_rows,
            scratch_dir=str(self.scratch),
            claims_dir=str(self._folder / "claims"),
            config_maps_dir=str(self._folder / "configmaps"),
        )
        for name, text in config_files(job_file, deepspeed).items():
            (pod / name).write_text(text)
        command = [sys.executable, "-P", "-m", "finetune_trainer.agent", role, "--port=0"]
        command += [f"--config={pod}", f"--state={pod}", f"--termination-log={pod / 'message'}"]
        command += [f"--whole-outcome={pod / 'whole.json'}"]
        environment = {"PYTHONUTF8": "1"} | {each.name: each.value for each in spec.env if each.value is not None}
        code, was_signalled = _run_passing_signals_on(command, Path(self.manifest.name).absolute().parent, environment)
        if not (pod / "whole.json").exists():
            if was_signalled:
                return Outcome(kind="Stopped")
            raise InputError(f"The trainer exited with code {code} and left no report. Running it again resumes.")
        outcome = Outcome.model_validate_json((pod / "whole.json").read_bytes())
        if was_signalled and outcome.kind == "Prepared":
            return Outcome(kind="Stopped")
        if outcome.folder_suffix:  # the folder holds a run with the same hash and other settings
            self._folder_suffix += outcome.folder_suffix
            return self.start(role, spec)
        return outcome

    def _mount_claims(self, claims: dict[str, Path], needs: Needs) -> None:
        (self._folder / "claims").mkdir()
        writes = needs == "everything"
        for field, uri in self.job.spec.uris().items():
            name, is_optional = uri.container, field == "cache.uri" or (field == "output.uri" and not writes)
            is_optional = is_optional or (needs == "model" and field not in ("model.uri", "lora.from.uri"))
            if uri.scheme == "pvc" and name not in claims and not is_optional:
                raise InputError(f"{field} names the claim {name}. Say which folder stands for it: --claim {name}=DIR")
        for name, folder in claims.items():
            if writes and self.job.spec.containers("pvc").get(name) in ("cache.uri", "output.uri"):
                try:
                    folder.mkdir(parents=True, exist_ok=True)
                except OSError as error:
                    raise InputError(
                        f"--claim {name}={folder}: {error.strerror}. Name a folder to write to."
                    ) from error
            if name in self.job.spec.containers("pvc"):
                (self._folder / "claims" / name).symlink_to(folder.absolute())

    def _mount_config_maps(self, manifest: ManifestFile, needs: Needs) -> None:
        for name, field in self.job.spec.containers("configmap").items():
            if name not in manifest.config_maps and needs != "model":
                raise InputError(f"{field} names the ConfigMap {name}. Put it in {manifest.name} too, or name a file.")
            folder = self._folder / "configmaps" / name
            folder.mkdir(parents=True)
            for key, content in manifest.config_maps.get(name, {}).items():
                if Path(key).name != key or key == "..":
                    raise InputError(f"{manifest.name}: {key} is no key of a ConfigMap; use a plain file name.")
                (folder / key).write_bytes(content)


def _run_passing_signals_on(command: list[str], folder: Path, environment: dict[str, str]) -> tuple[int, bool]:
    agent = subprocess.Popen(
        command, cwd=folder, env=os.environ | environment, stdin=subprocess.DEVNULL, stdout=2, start_new_session=True
    )
    signals: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if not signals:
            os.write(2, b"\nStopping; if training has begun, with a checkpoint. Another Ctrl-C stops at once.\n")
        signals.append(number)
        agent.send_signal(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if current_thread() is main_thread() else ()
    earlier = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        return agent.wait(), bool(signals)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
