"""Keeps report.html up to date from a thread, so that neither an error nor a slow store can harm the run."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.status.reports import Outcome, Report
from finetune_api.times import timestamp
from finetune_trainer.report.run_report import is_final, run_report
from finetune_trainer.run.folder import REPORT, RunFolder
from finetune_trainer.run.progress import with_a_new_attempt, write_attempts
from finetune_trainer.run.records import AttemptEntry
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.runtime.redaction import blanked

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 1
_REFRESH_SECONDS = 300
_WAIT_AFTER_SUCCESS_SECONDS = 10
_WAIT_OTHERWISE_SECONDS = 1.5  # a pod that is being replaced must still upload its logs and leave its outcome


class ReportKeeper:
    """Writes when training begins, now and then while it gets on, and when the ranks have ended."""

    def __init__(self, job: JobFile, channel: AgentChannel) -> None:
        self._folder = RunFolder(job, patience_seconds=0)
        self._channel = channel
        self._attempts: list[AttemptEntry] = []
        self._outcome: Outcome | None = None
        self._finishing = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def finish(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._finishing.set()
        self._thread.join(_WAIT_AFTER_SUCCESS_SECONDS if outcome.kind == "Succeeded" else _WAIT_OTHERWISE_SECONDS)

    def _work(self) -> None:
        with _logging_errors():
            self._attempts = with_a_new_attempt(self._folder)
            write_attempts(self._folder, self._attempts)
        written_step, due = None, 0.0
        while not self._finishing.wait(_LOOK_SECONDS):
            report = self._channel.report()
            if report and report.progress and report.progress.step != written_step and time.monotonic() >= due:
                written_step, due = report.progress.step, time.monotonic() + _REFRESH_SECONDS
                self._write(report, None)
        self._write(self._channel.report(), self._outcome)

    def _write(self, report: Report | None, outcome: Outcome | None) -> None:
        with _logging_errors():
            self._attempts = self._attempts or with_a_new_attempt(self._folder)
            entry = self._attempts[-1]
            if report and report.progress:
                entry.first_step, entry.last_step = report.resumed_from or 0, report.progress.step
            if outcome:
                entry.ended, entry.ending = timestamp(time.time()), outcome.kind
                if outcome.failure:
                    entry.ending, entry.message = outcome.failure.reason, blanked(outcome.failure.message)
            write_attempts(self._folder, self._attempts)
            page = run_report(self._folder, blanked)
            self._folder.check_hold()
            self._folder.store.write(REPORT, page)


def rewrite_the_report(job: JobFile, *, unless_final: bool = False) -> None:
    """For a finished run that has new answers or scores.

    `unless_final` is for one whose pod may have vanished before its last report, or that an earlier release trained.
    """

    def work() -> None:
        with _logging_errors():
            folder = RunFolder(job, patience_seconds=0)
            if not (unless_final and is_final(folder.store.read(REPORT))):
                folder.store.write(REPORT, run_report(folder, blanked))

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(_WAIT_AFTER_SUCCESS_SECONDS)


@contextmanager
def _logging_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, JobError) and error.reason == Reason.RUN_FOLDER_DAMAGED:
            return  # the ranks report that
        with suppress(OSError):
            logger.warning(blanked(f"{REPORT} was not written, which does not affect the run: {error}"))
