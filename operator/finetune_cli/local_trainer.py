"""Starts the trainer's agent on this machine, with the files that a pod would mount."""

import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from finetune_api.base import Json
from finetune_api.identity import run_name
from finetune_api.job_file import Holder, JobFile
from finetune_api.plan import Plan
from finetune_api.reports import Outcome
from finetune_api.spec import JobSpec
from finetune_api.status import Role
from finetune_cli.manifest_file import ManifestFile
from finetune_cli.output import InputError
from finetune_operator.job import Job
from finetune_operator.manifests.workloads import config_files


class LocalTrainer:
    def __init__(self, manifest: ManifestFile, job: Job, claims: dict[str, Path], folder: Path) -> None:
        if importlib.util.find_spec("trl") is None:
            raise InputError(
                'This command needs the trainer extra. In a clone of the project: pip install ".[trainer]"'
            )
        self._job = job
        self._folder = folder
        self._beside_manifest = Path(manifest.name).absolute().parent
        self._owner = uuid.uuid4().hex
        self._mount_claims(claims)
        self._mount_config_maps(manifest)

    def start(self, role: Role, spec: JobSpec, plan: Plan | None = None, deepspeed: Json | None = None) -> Outcome:
        pod = Path(tempfile.mkdtemp(dir=self._folder))
        job_file = JobFile(
            name=self._job.name,
            run_name=run_name(self._job.namespace, self._job.name, spec),
            holder=Holder(owner=self._owner, attempt=1),
            spec=spec,
            plan=plan,
            claims_dir=str(self._folder / "claims"),
            config_maps_dir=str(self._folder / "configmaps"),
        )
        for name, text in config_files(job_file, deepspeed).items():
            (pod / name).write_text(text)
        command = [sys.executable, "-P", "-m", "finetune_trainer.agent", role, "--port=0"]
        command += [f"--config={pod}", f"--state={pod}", f"--termination-log={pod / 'message'}"]
        command += [f"--whole-outcome={pod / 'whole.json'}"]
        environment = {each.name: each.value for each in spec.env if each.value is not None}
        code, was_signalled = _run_passing_signals_on(command, self._beside_manifest, environment)
        if not (pod / "whole.json").exists():
            if was_signalled:
                return Outcome(kind="Stopped")
            raise InputError(f"The trainer exited with code {code} and left no report. Running it again resumes.")
        outcome = Outcome.model_validate_json((pod / "whole.json").read_bytes())
        return Outcome(kind="Stopped") if was_signalled and outcome.kind == "Prepared" else outcome

    def _mount_claims(self, claims: dict[str, Path]) -> None:
        (self._folder / "claims").mkdir()
        for name, field in self._job.spec.containers("pvc").items():
            if name not in claims:
                raise InputError(f"{field} names the claim {name}. Say which folder stands for it: --claim {name}=DIR")
            if field == "output.uri" and not claims[name].exists():
                claims[name].mkdir(parents=True)
            (self._folder / "claims" / name).symlink_to(claims[name].absolute())

    def _mount_config_maps(self, manifest: ManifestFile) -> None:
        for name, field in self._job.spec.containers("configmap").items():
            if name not in manifest.config_maps:
                raise InputError(f"{field} names the ConfigMap {name}. Put it in {manifest.name} too, or name a file.")
            folder = self._folder / "configmaps" / name
            folder.mkdir(parents=True)
            for key, content in manifest.config_maps[name].items():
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
            os.write(2, b"\nStopping after this step, with a checkpoint. Another Ctrl-C stops at once.\n")
        signals.append(number)
        agent.send_signal(number)

    earlier = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        return agent.wait(), bool(signals)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
