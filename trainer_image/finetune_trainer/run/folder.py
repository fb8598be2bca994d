"""The run folder: its layout, who it belongs to, and who may write to it.

On a volume, `local` is the run folder itself. In a bucket it is this pod's own copy of the parts that it needs, and
nothing is shared between pods but the bucket.
"""

import errno
import json
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from finetune_api.identity import what_is_trained
from finetune_api.protocol.job_file import JobFile, Workspace
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.uris import ResultKind, join_uri, parse_uri
from finetune_api.status.reports import Result, Sample
from finetune_api.status.warnings import JobWarning
from finetune_trainer.run.records import Claim, HolderRecord, Record, ResultRecord, RunRecord
from finetune_trainer.runtime.files import files_in, sync_to_disk
from finetune_trainer.runtime.redaction import blanked, concealed, stands_for
from finetune_trainer.stores.locations import local_path, open_store
from finetune_trainer.stores.transfers import download_files, upload_files

R = TypeVar("R", bound=Record)
REPORT = "report.html"
METRICS = "metrics.jsonl"
EVALUATION = "evaluation.jsonl"
PROMPTING_FILE = "prompting.json"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_STAGING = ".staging-"
_OTHER_FOLDER = "Change runName or output.uri, or move that folder away."
# What a pod may still write after its run folder was removed.
_WRITTEN_BY_RUNNING_PODS = ("logs", "checkpoints", METRICS, "tensorboard", REPORT)


class Output:
    """The place that output.uri names, which holds run folders and their aliases."""

    def __init__(self, workspace: Workspace, uri: str, patience_seconds: float | None = None) -> None:
        self.workspace, self.uri, self.patience_seconds = workspace, uri, patience_seconds
        self.store = open_store(workspace, "output.uri", uri, patience_seconds)
        self.mounted_at = local_path(workspace, uri) if parse_uri(uri).is_mounted else None

    def run(self, name: str) -> "StoredRun":
        return StoredRun(self, name, scratch=f"runs/{name}")


class StoredRun:
    """A run folder that is only read, which needs no job: an alias's run, or one that a command names."""

    delivery = ResultKind.ADAPTER  # what training delivered, as far as is known without result.json

    def __init__(self, output: Output, name: str, scratch: str) -> None:
        self.output, self.name = output, name
        self.is_shared = output.mounted_at is not None  # whether every pod sees the same files in `local`
        uri = join_uri(output.uri, name)
        self.store = open_store(output.workspace, "output.uri", uri, output.patience_seconds)
        self.local = output.mounted_at / name if output.mounted_at else Path(output.workspace.scratch_dir, scratch)
        self.uri = str(self.local) if parse_uri(uri).scheme == "path" else uri
        self.prepared = self.local / "prepared"

    def sibling(self, name: str) -> "StoredRun":
        """The run of that name under the same output."""
        return self if name == self.name else self.output.run(name)

    def read(self, name: str, kind: type[R]) -> R | None:
        try:
            data = self.store.read(name)
            return None if data is None else kind.model_validate_json(data)
        except PermissionError as error:
            message = f"output.uri: {self.uri} may not be read. Give the pod's user or fsGroup access to it."
            raise JobError(Reason.OUTPUT_NOT_WRITABLE, message) from error
        except ValidationError as error:
            message = f"{join_uri(self.uri, name)} is damaged, or is a newer release's or another tool's."
            raise JobError(Reason.OUTPUT_CONFLICT, f"{message} {_OTHER_FOLDER}") from error

    def fetch(self, name: str, unless: Callable[[str], bool] | None = None) -> Path:
        """The folder `name`, on this machine. `unless` tells the files that are not needed."""
        sizes = {each: info.size for each, info in self.store.files(name).items() if not (unless and unless(each))}
        download_files(self.store, sizes, self.local / name, f"fetching {name}", source=name)
        return self.local / name

    def fetch_file(self, name: str) -> Path:
        """The file `name`, on this machine."""
        if (info := self.store.info(name)) is None:
            raise self.damaged(f"{name} is gone")
        download_files(self.store, {name: info.size}, self.local, f"fetching {name}"[:64])
        return self.local / name

    def result(self) -> Result | None:
        """What result.json holds, with a URI that follows the folder, which may have been moved."""
        record = self.read("result.json", ResultRecord)
        if record is None:
            return None
        kind = record.kind if record.kind == ResultKind.MODEL else self.delivery
        return Result.model_validate(record.to_json()).located(self.uri, kind)

    def result_warnings(self) -> list[JobWarning]:
        record = self.read("result.json", ResultRecord)
        return record.warnings if record else []

    def damaged(self, damage: str) -> JobError:
        cure = "Prepare makes it again where it can. Keep whatever cleans up there away from it."
        return JobError(Reason.RUN_FOLDER_DAMAGED, f"output.uri: in {self.uri}, {damage}. {cure}")


class RunFolder(StoredRun):
    """A job's own run folder. It guards every write, since another job or attempt may name the same folder."""

    def __init__(self, job: JobFile, patience_seconds: float | None = None) -> None:
        super().__init__(Output(job, job.spec.output.uri, patience_seconds), job.run_name, scratch="run")
        self.job = job
        self.delivery = ResultKind.ADAPTER if job.spec.lora else ResultKind.MODEL

    def own_record(self) -> RunRecord | None:
        """run.json, or None if the folder is free or not prepared yet. Raises OutputConflict for another run's."""
        record = self.read("run.json", RunRecord)
        claim = record or self.read("state/claim.json", Claim)
        if claim is None:
            known = ("state", "lost+found", *(_WRITTEN_BY_RUNNING_PODS if self._has_only_our_logs() else ()))
            others = (name for name in self.store.entries("") if not name.startswith(".") and name not in known)
            # The kubelet makes empty folders for a server's subPath.
            if foreign := next((name for name in others if not self.store.is_empty(name)), None):
                message = f"{self.uri} is no run folder, yet it holds {foreign}. {_OTHER_FOLDER}"
                raise JobError(Reason.OUTPUT_CONFLICT, message)
            return None
        ours, theirs = what_is_trained(self.job.spec), claim.what
        if differing := [key for key in sorted(ours | theirs) if not stands_for(theirs.get(key), ours.get(key))]:
            message = f"{self.uri} holds another run, which differs in {', '.join(differing)}. {_OTHER_FOLDER}"
            raise JobError(Reason.OUTPUT_CONFLICT, message)
        return record

    def _has_only_our_logs(self) -> bool:
        names = self.store.entries("logs")
        return bool(names) and all(re.fullmatch(r"attempt-[0-9]+|prepare|publish", name) for name in names)

    def prepared_record(self) -> RunRecord:
        if record := self.own_record():
            return record
        raise JobError(
            Reason.RUN_FOLDER_DAMAGED,
            f"output.uri: {self.uri} lacks what prepare wrote there. It was deleted, or is on no volume that all the "
            "job's pods share. Use a claim or a bucket, and keep whatever cleans up there away from it.",
        )

    def probe(self) -> None:
        """Raises unless the folder can be written."""
        name = f"{_STAGING}probe-{self.job.holder}"
        self.store.write(name, b"")
        self.store.remove(name)

    @contextmanager
    def claiming(self) -> Iterator[Path]:
        """Checks that the folder can be written, and yields a place for prepare's files until `claim` takes them."""
        staging = self.staging("prepared")
        try:
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir(parents=True)
            self.probe()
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
                self.local.rmdir()

    def claim(self, staging: Path, record: RunRecord) -> RunRecord:
        """One exclusive write decides between two runs that prepare at once; run.json comes last."""
        record = record.model_copy(update={"what": concealed(record.what), "resolved": blanked(record.resolved)})
        record.warnings = _without_secrets(record.warnings)
        self.store.create("state/claim.json", _as_bytes(Claim(what=record.what)))
        if self.own_record() is None:
            self.put(staging, "prepared", as_holder=False)
            self.store.create("run.json", _as_bytes(record))
        return self.prepared_record()

    def discard(self) -> None:
        """Clears a run that has saved nothing, and must be prepared again. Its logs stay.

        run.json goes last, so that a folder which is only half cleared is cleared again.
        """
        for name in ("prepared", "checkpoints", METRICS, REPORT, "tensorboard", "evaluation", "state", "run.json"):
            self.store.remove(name)

    def take_hold(self) -> None:
        ours, current = self.job.holder, self.read("state/holder.json", HolderRecord)
        if not (current and current.owner == ours.owner and current.attempt > ours.attempt):
            self.store.write("state/holder.json", _as_bytes(HolderRecord(owner=ours.owner, attempt=ours.attempt)))
        self.check_hold()
        self.remove_staging()

    def check_hold(self) -> None:
        """Raises unless this attempt may still write. Call it before every commit: a lost node's pod may run on."""
        if (holder := self.read("state/holder.json", HolderRecord)) is None:
            raise self.damaged("state/holder.json is gone" if self.store.info("run.json") else "everything is gone")
        if str(holder) != str(self.job.holder):
            raise JobError(
                Reason.OUTPUT_CONFLICT,
                f"Another job or a later attempt now trains in {self.uri}, so this one has stopped. If two jobs share "
                "a runName, give each its own.",
            )

    def staging(self, name: str) -> Path:
        """A place on this machine that no other attempt writes to."""
        return self.local / f"{_STAGING}{name}-{self.job.holder}"

    def put(self, staging: Path, name: str, *, as_holder: bool = True) -> None:
        """Makes `staging` the folder `name`, in place of one that was not whole."""
        check = self.check_hold if as_holder else lambda: None
        names = files_in(staging)
        for each in names:
            sync_to_disk(staging / each)
        check()
        self.store.remove(name)
        if self.is_shared:
            (self.local / name).parent.mkdir(exist_ok=True)
            staging.rename(self.local / name)
        else:
            upload_files(staging, names, self.store, name, f"saving {name}", before_each=check)
            shutil.rmtree(staging)

    def put_as_written(self, staging: Path, name: str, paths: Iterable[Path]) -> bool:
        """As `put`, while `paths` yields each file that is done, so that no scratch disk need hold them all.

        False if another job has swept the files away meanwhile.
        """
        if self.is_shared:
            if is_whole := all(path.exists() for path in list(paths)):
                self.put(staging, name, as_holder=False)
            return is_whole
        self.store.remove(name)
        try:
            for path in paths:
                upload_files(staging, [str(path.relative_to(staging))], self.store, name, f"saving {name}")
                path.unlink()
        except Exception:
            self.store.remove(name)
            raise
        return True

    def local_only_files(self, name: str) -> list[Path]:
        """The files in the folder `name` that are lost with this pod unless it uploads them. A volume has none."""
        return [] if self.is_shared else sorted((self.local / name).glob("*"))

    def free_bytes(self) -> int | None:
        """None for a bucket, which reports no size even if it is mounted."""
        return disk.free if self.is_shared and (disk := shutil.disk_usage(self.local)).total else None

    def remove_staging(self, name: str = "") -> None:
        """Removes what any holder has staged under a name that starts so, and left behind when it was killed."""
        for abandoned in self.local.glob(f"{_STAGING}{name}*"):
            shutil.rmtree(abandoned, ignore_errors=True)

    def write_result(self, result: Result, warnings: list[JobWarning] | None = None) -> None:
        """Writes result.json. Unless it is given warnings, it keeps those that the file has."""
        record = ResultRecord.model_validate(result.to_json())
        record.samples = [Sample.model_validate(blanked(each.to_json())) for each in result.samples]
        record.warnings = self.result_warnings() if warnings is None else _without_secrets(warnings)
        self.write("result.json", record)

    def write(self, name: str, record: Record) -> None:
        self.store.write(name, _as_bytes(record))


def _without_secrets(warnings: list[JobWarning]) -> list[JobWarning]:
    return [each.model_copy(update={"message": blanked(each.message)}) for each in warnings]


def _as_bytes(record: Record) -> bytes:
    return (json.dumps(record.to_json(), indent=2, ensure_ascii=False) + "\n").encode()
