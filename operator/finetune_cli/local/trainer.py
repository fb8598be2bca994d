"""Takes a manifest's job through its steps on this machine, each under the agent as in a pod."""

import os
import signal
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import current_thread, main_thread
from typing import Annotated, Literal

import typer

from finetune_api.base import Json
from finetune_api.identity import run_name
from finetune_api.protocol.job_file import Holder, JobFile
from finetune_api.protocol.replies import Preview
from finetune_api.protocol.requests import JobRequest, PreviewRows, RunStep, Step
from finetune_api.reasons import JobError
from finetune_api.spec import JobSpec
from finetune_api.status.plan import Hardware, Plan
from finetune_api.status.reports import Outcome
from finetune_cli.display.output import InputError, print_note
from finetune_cli.manifest.files import ManifestFile, read_manifest_file
from finetune_cli.trainer import Claims, NoReplyError, Workspace, open_workspace, replies_of
from finetune_operator.job import Job
from finetune_operator.manifests.workloads import config_files
from finetune_operator.planning.advice import row_limit
from finetune_operator.planning.deepspeed_input import overrides_for
from finetune_operator.planning.nodes import assumed_device_bytes

FileArgument = Annotated[str, typer.Argument(help="A manifest with one FineTuneJob. Paths in it are relative to it.")]
# The fields whose claims a command cannot do without.
Needs = Literal["model", "inputs", "everything"]


class StoppedError(InputError):
    """The user has interrupted a job."""


@contextmanager
def local_trainer(file: str | ManifestFile, claims: Claims, *, needs: Needs) -> Iterator["LocalTrainer"]:
    manifest = read_manifest_file(file) if isinstance(file, str) else file
    job = manifest.only_job()
    for name, field in job.spec.containers("job").items():
        raise InputError(
            f"{field}: only a cluster knows job://{name}. Name that job's model/ or adapter/ folder instead."
        )
    with open_workspace(claims, Path(manifest.name).absolute().parent, job.spec) as workspace:
        _check_claims(job.spec, claims, needs)
        _write_config_maps(job.spec, manifest, workspace.config_maps, needs)
        try:
            yield LocalTrainer(manifest, job, workspace)
        except JobError as error:
            raise InputError(f"{error.reason}: {error.message}") from error


def unless_failed(outcome: Outcome) -> Outcome:
    if outcome.failure:
        raise InputError(f"{outcome.failure.reason}: {outcome.failure.message}")
    if outcome.kind == "Stopped":
        step = outcome.report and outcome.report.latest_checkpoint
        raise StoppedError(f"Stopped. Running it again {f'resumes from step {step}' if step else 'goes on'}.")
    return outcome


class LocalTrainer:
    """Starts the trainer for each step of one job. It stands in for the operator's pods."""

    def __init__(self, manifest: ManifestFile, job: Job, workspace: Workspace) -> None:
        self.manifest = manifest
        self.job = job
        self.row_limit: int | None = None  # the tokens of the longest row that the devices hold
        self._folder_suffix = ""
        self._workspace = workspace
        self._owner = uuid.uuid4().hex

    def deepspeed_text(self, *, required: bool) -> str | None:
        text, reference = self.manifest.deepspeed_text(self.job), self.job.spec.deepspeed.config_map_ref
        if reference and text is None:
            problem = f"deepspeed.configMapRef names {reference.name}/{reference.key}"
            if required:
                raise InputError(f"{problem}. Put it in {self.manifest.name} too.")
            print_note(f"{problem}, which is not in {self.manifest.name}, and so is left out.")
        return text

    def start(self, step: Step, spec: JobSpec, plan: Plan | None = None, deepspeed: Json | None = None) -> Outcome:
        outcome, _ = self._ask(RunStep(step=step), config_files(self._job_file(spec, plan), deepspeed))
        if outcome.run_suffix is not None:
            self._folder_suffix = outcome.run_suffix
        if outcome.folder_suffix:  # the folder holds a run with the same hash and other settings
            self._folder_suffix += outcome.folder_suffix
            return self.start(step, spec)
        return outcome

    def survey(self, deepspeed_text: str | None) -> Outcome:
        """What prepare would find, with no device at hand. If a few rows are too long, it sets row_limit first."""
        spec = self.job.spec
        surveyed = unless_failed(self.start("survey", spec))
        assert surveyed.facts
        overrides = overrides_for(spec, deepspeed_text, surveyed.facts)
        assumed = Hardware(device_bytes=assumed_device_bytes(spec), source="attempt")
        hardware = Hardware() if spec.compute.device.is_host else assumed
        self.row_limit = row_limit(spec, surveyed.facts, overrides, hardware)
        return unless_failed(self.start("survey", spec)) if self.row_limit else surveyed

    def preview(self, rows: int) -> Preview:
        outcome, preview = self._ask(PreviewRows(rows=rows), config_files(self._job_file(self.job.spec, None), None))
        unless_failed(outcome)
        assert preview
        return preview

    def _job_file(self, spec: JobSpec, plan: Plan | None) -> JobFile:
        return JobFile(
            namespace=self.job.namespace,
            name=self.job.name,
            is_local=True,
            needed_runs=[],
            run_name=run_name(self.job.namespace, self.job.name, spec) + self._folder_suffix,
            row_limit=self.row_limit,
            holder=Holder(owner=self._owner, attempt=1),
            spec=spec,
            plan=plan,
            scratch_dir=str(self._workspace.scratch),
            claims_dir=str(self._workspace.claims),
            config_maps_dir=str(self._workspace.config_maps),
        )

    def _ask(self, request: JobRequest, files: dict[str, str]) -> tuple[Outcome, Preview | None]:
        preview = outcome = None
        with self._workspace.start(request, files) as trainer, _passing_signals_on(trainer) as signals:
            with suppress(NoReplyError):
                for reply in replies_of(trainer, Preview, Outcome):
                    preview = reply if isinstance(reply, Preview) else preview
                    outcome = reply if isinstance(reply, Outcome) else outcome
            code = trainer.wait()
        if signals and (outcome is None or outcome.kind == "Prepared"):
            return Outcome(kind="Stopped"), None
        if outcome is None:
            raise InputError(f"The trainer exited with code {code} and left no report. Running it again resumes.")
        return outcome, preview


def _check_claims(spec: JobSpec, claims: Claims, needs: Needs) -> None:
    """Raises unless each claim that is needed has a folder. Those that are written to are created."""
    writes = needs == "everything"
    for field, uri in spec.uris().items():
        name, is_optional = uri.container, field == "cache.uri" or (field == "output.uri" and not writes)
        is_optional = is_optional or (needs == "model" and field not in ("model.uri", "lora.from.uri"))
        if uri.scheme == "pvc" and name not in claims and not is_optional:
            raise InputError(f"{field} names the claim {name}. Say which folder stands for it: --claim {name}=DIR")
    for name, folder in claims.items():
        if writes and spec.containers("pvc").get(name) in ("cache.uri", "output.uri"):
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"--claim {name}={folder}: {error.strerror}. Name a folder to write to.") from error


def _write_config_maps(spec: JobSpec, manifest: ManifestFile, folder: Path, needs: Needs) -> None:
    for name, field in spec.containers("configmap").items():
        if name not in manifest.config_maps and needs != "model":
            raise InputError(f"{field} names the ConfigMap {name}. Put it in {manifest.name} too, or name a file.")
        (folder / name).mkdir(parents=True)
        for key, content in manifest.config_maps.get(name, {}).items():
            if Path(key).name != key or key == "..":
                raise InputError(f"{manifest.name}: {key} is no key of a ConfigMap; use a plain file name.")
            (folder / name / key).write_bytes(content)


@contextmanager
def _passing_signals_on(agent: subprocess.Popen[str]) -> Iterator[list[int]]:
    """Yields the list of the signals that have come."""
    signals: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if not signals:
            os.write(2, b"\nStopping; if training has begun, with a checkpoint. Another Ctrl-C stops at once.\n")
        signals.append(number)
        agent.send_signal(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if current_thread() is main_thread() else ()
    earlier = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield signals
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
