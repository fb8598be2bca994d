"""`watch` on a terminal. Everything is drawn as Text, so that nothing from the cluster is taken for markup."""

from collections.abc import Iterator
from datetime import datetime

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from finetune_api.status.job import Phase
from finetune_cli.display.job_history import JobHistory
from finetune_cli.display.loss_plot import loss_plot
from finetune_cli.display.output import describe_warning, harmless_line
from finetune_cli.display.status import (
    describe_numbers,
    describe_phase,
    describe_plan,
    describe_run,
    describe_teaching,
    describe_transfer,
)

_EVENTS = 5
_WIDEST = 120
_PLOT_LINES = range(3, 13)
_COLOURS = {Phase.SUCCEEDED: "green", Phase.FAILED: "red", Phase.RUNNING: "cyan"}


class Dashboard:
    """A screen of a job, for rich's Live: its progress, loss curve, plan, warnings and latest events."""

    def __init__(self, history: JobHistory) -> None:
        self._history = history

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        options = options.update(width=min(options.max_width, _WIDEST), height=None)
        above, below = Group(*self._above()), Group(*self._below())
        room = console.height - 3 - sum(len(console.render_lines(part, options)) for part in (above, below))
        parts: list[RenderableType] = [above, below]
        if len(losses := self._history.losses) > 1 and room >= _PLOT_LINES[0]:
            height = min(room, _PLOT_LINES[-1])
            parts[1:1] = [Text(), loss_plot(losses, options.max_width, height, ascii_only=options.ascii_only)]
        yield from console.render(Group(*parts), options)

    def _above(self) -> Iterator[RenderableType]:
        job, status = self._history.job, self._history.job.status
        colour = _COLOURS.get(status.phase or Phase.PENDING, "yellow")
        yield Text.assemble((f"{job.namespace}/{job.name}  ", "bold"), (describe_phase(status), colour))
        if self._history.outage:
            yield Text("The cluster does not answer. Trying again.", "red")
        if status.message:
            yield Text(harmless_line(status.message))
        if progress := status.progress:
            yield Text()
            label = f"{progress.percent}%  step {progress.step:,}/{progress.total_steps:,}"
            yield _bar(progress.step, progress.total_steps, label, colour)
            yield Text(describe_numbers(status))
        if (asked := status.teacher) and asked.total_answers and not status.progress:
            yield _bar(asked.answers, asked.total_answers, describe_teaching(status), "blue")
        if transfer := status.transfer:
            yield _bar(transfer.bytes, transfer.total_bytes, describe_transfer(status), "blue")

    def _below(self) -> Iterator[RenderableType]:
        status = self._history.job.status
        facts = Table.grid("", "", padding=(0, 2))
        facts.columns[1].overflow = "fold"
        for name, text in (("Plan", describe_plan(status)), ("Run", describe_run(status))):
            if text:
                facts.add_row(Text(name, "bold"), Text(text))
        yield Text()
        yield facts
        for warning in status.warnings or []:
            yield Text(describe_warning(warning), "yellow")
        for event in self._history.events[-_EVENTS:]:
            time = datetime.fromisoformat(event.time).astimezone().strftime("%H:%M:%S")
            reason = harmless_line(event.reason), "yellow" if event.warning else "green"
            message = harmless_line(event.message)
            yield Text.assemble((time, "dim"), "  ", reason, "  ", message, no_wrap=True, overflow="crop")


def _bar(done: int, total: int, label: str, colour: str) -> Table:
    row = Table.grid(padding=(0, 2), expand=True)
    row.add_column(ratio=1)
    row.add_column(no_wrap=True)
    row.add_row(ProgressBar(max(1, total), done, complete_style=colour, finished_style=colour), Text(label))
    return row
