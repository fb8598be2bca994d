"""The files through which the agent and the processes of its pod talk to each other."""

import faulthandler
import json
import logging
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, TypeVar

from finetune_api.base import Document, Json
from finetune_api.protocol import job_file
from finetune_api.protocol.job_file import JobFile
from finetune_api.status.reports import Outcome, Report, Teaching, Transfer
from finetune_api.status.warnings import JobWarning, one_for_each_reason
from finetune_trainer.runtime.files import write_atomically
from finetune_trainer.runtime.redaction import blanked

D = TypeVar("D", bound=Document)
Need = Literal["files", "peers"]
_VARIABLE = "FINETUNE_CHANNEL"


class AgentChannel:
    """Either end of the folder that a pod's processes share. Each is named for its work, as `fetch` or `rank-0`."""

    def __init__(self, folder: Path, config: Path, agent_pid: int) -> None:
        self.folder = folder
        self.config = config
        self._agent_pid = agent_pid
        self._last_beat = 0.0
        self.transport: str | None = None  # a rank's, for its reports

    def environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps([str(self.folder), str(self.config), self._agent_pid])}

    @classmethod
    def join(cls, process: str) -> "AgentChannel":
        """A child's first act: from here on its output goes to its log, and SIGUSR1 saves its stacks."""
        folder, config, agent_pid = json.loads(os.environ[_VARIABLE])
        channel = cls(Path(folder), Path(config), agent_pid)
        log = os.open(channel.log(process), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR1, os.open(channel.stacks(process), os.O_WRONLY | os.O_CREAT))
        channel._write(f"{process}.pid", str(os.getpid()))
        return channel

    def job(self) -> JobFile:
        return JobFile.model_validate_json((self.config / job_file.JOB_FILE).read_bytes())

    def deepspeed_config(self) -> Json | None:
        path = self.config / job_file.DEEPSPEED_FILE
        return json.loads(path.read_bytes()) if path.exists() else None

    def stall_seconds(self) -> int:
        return int((self.config / job_file.STALL_FILE).read_text())

    def log(self, process: str) -> Path:
        return self.folder / f"{process}.log"

    def stacks(self, process: str) -> Path:
        return self.folder / f"{process}.stacks"

    def pid(self, process: str) -> int | None:
        return int(text) if (text := self._text(f"{process}.pid")) else None

    def beat(self) -> None:
        """Tells the agent that work was done, so that it sees no stall."""
        if time.monotonic() - self._last_beat > 0.5:
            self._last_beat = time.monotonic()
            (self.folder / "heartbeat").touch()

    def last_beat(self) -> float:
        with suppress(FileNotFoundError):
            return (self.folder / "heartbeat").stat().st_mtime
        return 0

    @contextmanager
    def busy(self, process: str, part: str) -> Iterator[None]:
        """While a rank is `meeting` the others or `connecting` to them, the agent has less patience with it."""
        (marker := self.folder / f"{process}.{part}").touch()
        yield
        marker.unlink()

    def is_busy(self, process: str, part: str) -> bool:
        return (self.folder / f"{process}.{part}").exists()

    def hold_ranks_for(self, *needs: Need) -> None:
        """The ranks start early, and load their libraries while the agent sees to these."""
        for need in needs:
            (self.folder / f"{need}.awaited").touch()

    def provide(self, need: Need) -> None:
        (self.folder / f"{need}.awaited").unlink()

    def wait_for(self, need: Need) -> None:
        while (self.folder / f"{need}.awaited").exists():
            os.kill(self._agent_pid, 0)  # raises if nobody is left to provide it
            time.sleep(0.05)

    def ask_to_stop(self) -> None:
        (self.folder / "stop").touch()

    def should_stop(self) -> bool:
        try:
            os.kill(self._agent_pid, 0)
        except ProcessLookupError:
            return True
        return (self.folder / "stop").exists()

    def write_report(self, report: Report) -> None:
        report = report.model_copy(update={"transport": self.transport})
        self._write("report.json", report.model_dump_json())

    def report(self) -> Report | None:
        """None until the ranks are ready to train, and so have something to lose."""
        return self._read("report.json", Report)

    def warn(self, warning: JobWarning) -> None:
        text = json.dumps(warning.to_json() | {"message": blanked(warning.message)})
        self._write(f"{warning.reason}.warning", text)

    def warnings(self) -> list[JobWarning]:
        """What this pod's processes have warned of so far."""
        return [JobWarning.model_validate_json(path.read_bytes()) for path in sorted(self.folder.glob("*.warning"))]

    def show_transfer(self, transfer: Transfer | None) -> None:
        self.beat()
        self._write("transfer.json", transfer.model_dump_json() if transfer else None)

    def transfer(self) -> Transfer | None:
        return self._read("transfer.json", Transfer)

    def show_teaching(self, teaching: Teaching) -> None:
        self.beat()
        self._write("teaching.json", teaching.model_dump_json())

    def teaching(self) -> Teaching | None:
        return self._read("teaching.json", Teaching)

    def show_call(self, function: str | None) -> None:
        self.beat()
        self._write("call", function)

    def call(self) -> str | None:
        """The scorer's function that is being waited for."""
        return self._text("call")

    def logged_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.glob("*.log"))

    def write_known_fault(self, process: str, message: str) -> None:
        """What a process leaves in place of a traceback."""
        self._write(f"{process}.fault", message)

    def known_fault(self, process: str) -> str | None:
        return self._text(f"{process}.fault")

    def write_outcome(self, process: str, outcome: Outcome) -> None:
        outcome = outcome.model_copy(update={"warnings": one_for_each_reason([*self.warnings(), *outcome.warnings])})
        self._write(f"{process}.outcome", outcome.model_dump_json())

    def forget_processes(self, processes: list[str]) -> None:
        """Before others of the same names start. With no report, a request to stop waits for none of them."""
        for name in ("report.json", "call", *(f"{each}.{kind}" for each in processes for kind in ("pid", "outcome"))):
            (self.folder / name).unlink(missing_ok=True)

    def outcome(self, process: str) -> Outcome | None:
        return self._read(f"{process}.outcome", Outcome)

    def outcome_time(self, process: str) -> int:
        return (self.folder / f"{process}.outcome").stat().st_mtime_ns

    def _write(self, name: str, text: str | None) -> None:
        if text is None:
            (self.folder / name).unlink(missing_ok=True)
        else:
            write_atomically(self.folder / name, text, durable=False)

    def _text(self, name: str) -> str | None:
        with suppress(FileNotFoundError):
            return (self.folder / name).read_text(encoding="utf-8")
        return None

    def _read(self, name: str, kind: type[D]) -> D | None:
        return kind.model_validate_json(text) if (text := self._text(name)) else None


def log_to_stdout() -> None:
    """Bare messages, since the agent adds the process's name and the time."""
    logger = logging.getLogger("finetune_trainer")
    logger.handlers, logger.propagate = [logging.StreamHandler(sys.stdout)], False
    logger.setLevel(logging.INFO)
