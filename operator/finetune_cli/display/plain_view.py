"""`watch` in a pipe or a CI log: one line for each thing that has changed."""

import time
from typing import TextIO

from finetune_api.times import timestamp
from finetune_cli.display.job_history import Event, JobHistory
from finetune_cli.display.output import describe_warning, harmless_line
from finetune_cli.display.status import (
    describe_numbers,
    describe_phase,
    describe_plan,
    describe_teaching,
    describe_transfer,
)

_EARLIER_EVENTS = 10
_EVENT_MESSAGE_LENGTH = 1024


class PlainView:
    """Prints each change of a job once, with its time."""

    def __init__(self, screen: TextIO, history: JobHistory) -> None:
        self._screen = screen
        self._history = history
        self._last: dict[str, object] = {}
        self._events: set[Event] | None = None
        self._notes: set[tuple[str | None, str]] = set()

    def refresh(self) -> None:
        history, status = self._history, self._history.job.status
        # Most events repeat a status, which is printed with its phase.
        self._notes.add((status.reason, (status.message or "")[:_EVENT_MESSAGE_LENGTH]))
        for warning in status.warnings or []:
            self._notes.add((warning.reason, warning.message[:_EVENT_MESSAGE_LENGTH]))
            self._once(f"warning {warning.reason}", describe_warning(warning))
        if self._events is None:
            self._events = set(history.events[:-_EARLIER_EVENTS])
        for event in history.events:
            if event not in self._events and (event.reason, event.message) not in self._notes:
                self._print(harmless_line(f"{event.reason}: {event.message}"), event.time)
            self._events.add(event)

        plan = describe_plan(status)
        self._once("plan", plan and f"Plan: {plan}")
        if progress := status.progress:
            line = f"step {progress.step}/{progress.total_steps} ({progress.percent}%)"
            self._once("step", f"{line}  {describe_numbers(status)}", (progress.step, progress.eval_loss))
        self._once("teacher", describe_teaching(status))
        self._once("transfer", describe_transfer(status))
        message = f": {harmless_line(status.message)}" if status.message else ""
        self._once("phase", describe_phase(status) + message)
        self._once("outage", "The cluster does not answer. Trying again." if history.outage else "")

    def _once(self, topic: str, line: str, identity: object = None) -> None:
        if line and self._last.get(topic) != (identity or line):
            self._print(line.rstrip(), timestamp(time.time()))
        self._last[topic] = identity or line

    def _print(self, line: str, when: str) -> None:
        print(harmless_line(when), line, file=self._screen, flush=True)
