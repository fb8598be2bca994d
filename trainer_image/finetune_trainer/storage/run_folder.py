"""The run folder: its layout, who it belongs to, and who may write to it."""

import errno
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from finetune_api.identity import what_is_trained
from finetune_api.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.reports import Result
from finetune_api.uris import join_uri, parse_uri
from finetune_trainer.storage.files import files_in, seal, write_atomically
from finetune_trainer.storage.locations import local_path
from finetune_trainer.storage.records import Baseline, HolderRecord, Position, Record, ResultRecord, RunRecord

R = TypeVar("R", bound=Record)
_STAGING = ".staging-"
_OTHER_FOLDER = "Change runName or output.uri, or move that folder away."


class RunFolder:
    def __init__(self, job: JobFile) -> None:
        self._job = job
        self.path = local_path(job, job.spec.output.uri) / job.run_name
        is_path = parse_uri(job.spec.output.uri).scheme == "path"
        self.uri = str(self.path) if is_path else join_uri(job.spec.output.uri, job.run_name)
        self.prepared = self.path / "prepared"
        self.checkpoints = self.path / "checkpoints"
        self.metrics = self.path / "metrics.jsonl"
        self.logs = self.path / "logs"
        self.delivery = self.path / ("adapter" if job.spec.lora else "model")
        self._state = self.path / "state"

    def own_record(self) -> RunRecord | None:
        """None for a folder that is still free. Raises OutputConflict for another run's."""
        record = self._read(self.path / "run.json", RunRecord) or self._read(self.prepared / "run.json", RunRecord)
        if record is None:
            names = [each.name for each in self.path.iterdir()] if self.path.is_dir() else []
            if foreign := sorted(name for name in names if not name.startswith(".") and name != "lost+found"):
                message = f"{self.uri} is no run folder, yet it holds {foreign[0]}. {_OTHER_FOLDER}"
                raise JobError(Reason.OUTPUT_CONFLICT, message)
            return None
        ours = what_is_trained(self._job.spec)
        if differing := sorted(
            key for key in ours.keys() | record.what.keys() if ours.get(key) != record.what.get(key)
        ):
            message = f"{self.uri} holds another run, which differs in {', '.join(differing)}. {_OTHER_FOLDER}"
            raise JobError(Reason.OUTPUT_CONFLICT, message)
        return record

    def prepared_record(self) -> RunRecord:
        if record := self.own_record():
            return record
        raise JobError(
            Reason.OUTPUT_NOT_WRITABLE,
            f"output.uri: {self.uri} lacks what prepare wrote there. It was deleted, or is on no volume that all the "
            "job's pods share. Use a claim, then edit the job to try again.",
        )

    @contextmanager
    def claiming(self) -> Iterator[Path]:
        """Yields a folder for prepare's files. Unless `claim` follows, nothing is left of it."""
        staging = self.staging("prepared")
        try:
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir(parents=True)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise JobError(
                Reason.OUTPUT_NOT_WRITABLE,
                f"output.uri: {self.uri} cannot be written: {error.strerror}. Name a claim that the pod's user or "
                "fsGroup may write to.",
            ) from error
        try:
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            with suppress(OSError):
                self.path.rmdir()

    def claim(self, staging: Path, record: RunRecord) -> RunRecord:
        """One rename decides between two jobs that prepare at once. Returns the winner's record, if it is our run."""
        self._write(staging / "run.json", record)
        for name in files_in(staging):
            seal(staging / name)
        try:
            staging.rename(self.prepared)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
        return self.finish_claim()

    def finish_claim(self) -> RunRecord:
        record = self.prepared_record()
        with suppress(FileNotFoundError):
            (self.prepared / "run.json").replace(self.path / "run.json")
        return record

    def discard(self) -> None:
        """For a run that has saved nothing, and must be prepared again."""
        for name in ("state", "checkpoints", "logs", "metrics.jsonl", "prepared", "run.json"):
            path = self.path / name
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def take_hold(self) -> None:
        ours, current = self._job.holder, self._read(self._state / "holder.json", HolderRecord)
        if not (current and current.owner == ours.owner and current.attempt > ours.attempt):
            self._state.mkdir(exist_ok=True)
            self._write(self._state / "holder.json", HolderRecord(owner=ours.owner, attempt=ours.attempt))
        self.check_hold()
        for abandoned in self.path.glob(f"{_STAGING}*"):
            shutil.rmtree(abandoned, ignore_errors=True)

    def check_hold(self) -> None:
        """Comes before every commit, since a pod on a lost node goes on running."""
        if str(self._read(self._state / "holder.json", HolderRecord)) != str(self._job.holder):
            raise JobError(
                Reason.OUTPUT_CONFLICT,
                f"Another job or a later attempt now trains in {self.uri}, so this one has stopped. If two jobs share "
                "a runName, give each its own.",
            )

    def staging(self, name: str) -> Path:
        """A place that no other attempt writes to, from which a whole folder is renamed into its own."""
        return self.path / f"{_STAGING}{name}-{self._job.holder}"

    def commit(self, staging: Path, target: Path) -> None:
        self.check_hold()
        target.parent.mkdir(exist_ok=True)
        shutil.rmtree(target, ignore_errors=True)  # one that was not whole
        staging.rename(target)

    def result(self) -> Result | None:
        record = self._read(self.path / "result.json", ResultRecord)
        return record and Result.model_validate(record.to_json() | {"uri": join_uri(self.uri, self.delivery.name)})

    def write_result(self, result: Result) -> Result:
        self.check_hold()
        whole = result.model_copy(update={"uri": join_uri(self.uri, self.delivery.name)})
        self._write(self.path / "result.json", ResultRecord.model_validate(whole.to_json()))
        return whole

    def baseline(self) -> Baseline:
        return self._read(self._state / "baseline.json", Baseline) or Baseline()

    def write_baseline(self, baseline: Baseline) -> None:
        self.check_hold()
        self._write(self._state / "baseline.json", baseline)

    def position(self) -> Position:
        with suppress(JobError):  # it is not flushed, so a power cut may tear it
            return self._read(self._state / "position.json", Position) or Position()
        return Position()

    def write_position(self, position: Position) -> None:
        self.check_hold()
        self._write(self._state / "position.json", position, durable=False)

    def _read(self, path: Path, kind: type[R]) -> R | None:
        try:
            return kind.model_validate_json(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError as error:
            message = f"output.uri: {self.uri} may not be read. Give the pod's user or fsGroup access to it."
            raise JobError(Reason.OUTPUT_NOT_WRITABLE, message) from error
        except ValidationError as error:
            message = f"{join_uri(self.uri, path.name)} is damaged, or is a newer release's or another tool's."
            raise JobError(Reason.OUTPUT_CONFLICT, f"{message} {_OTHER_FOLDER}") from error

    @staticmethod
    def _write(path: Path, record: Record, *, durable: bool = True) -> None:
        write_atomically(path, json.dumps(record.to_json(), indent=2, ensure_ascii=False) + "\n", durable=durable)
