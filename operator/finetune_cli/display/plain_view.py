"""`watch` in a pipe or a CI log: one line for each thing that has changed."""

import time
from contextlib import AbstractContextManager
from typing import TextIO

from finetune_api.times import timestamp
from finetune_cli.display import status as wording
from finetune_cli.display.job_history import Event, Story
from finetune_cli.display.text import sentence
from finetune_cli.display.warnings import describe_warning

_EARLIER_EVENTS = 10
_EVENT_MESSAGE_LENGTH = 1024


class PlainView(AbstractContextManager["PlainView"]):
    def __init__(self, screen: TextIO, story: Story) -> None:
        self._screen = screen
        self._story = story
        self._last: dict[str, object] = {}
        self._events: set[Event] | None = None
        self._notes: set[tuple[str | None, str]] = set()

    def __exit__(self, *_: object) -> None:
        pass

    def update(self) -> None:
        story, status = self._story, self._story.job.status
        # Most events repeat a status, which is printed with its phase.
        self._notes.add((status.reason, (status.message or "")[:_EVENT_MESSAGE_LENGTH]))
        for warning in status.warnings or []:
            self._notes.add((warning.reason, warning.message[:_EVENT_MESSAGE_LENGTH]))
            self._once(f"warning {warning.reason}", describe_warning(warning))
        if self._events is None:
            self._events = set(story.events[:-_EARLIER_EVENTS])
        for event in story.events:
            if event not in self._events and (event.reason, event.message) not in self._notes:
                self._print(sentence(f"{event.reason}: {event.message}"), event.time)
            self._events.add(event)

        plan = wording.describe_plan(status)
        self._once("plan", plan and f"Plan: {plan}")
        if progress := status.progress:
            line = f"step {progress.step}/{progress.total_steps} ({progress.percent}%)"
            self._once("step", f"{line}  {wording.describe_numbers(status)}", (progress.step, progress.eval_loss))
        self._once("transfer", wording.describe_transfer(status))
        message = f": {sentence(status.message)}" if status.message else ""
        self._once("phase", wording.describe_phase(status) + message)
        self._once("outage", "The cluster does not answer. Trying again." if story.outage else "")

    def _once(self, topic: str, line: str, identity: object = None) -> None:
        if line and self._last.get(topic) != (identity or line):
            self._print(line.rstrip(), timestamp(time.time()))
        self._last[topic] = identity or line

    def _print(self, line: str, when: str) -> None:
        print(sentence(when), line, file=self._screen, flush=True)
