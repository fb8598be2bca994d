"""Follows a job's status and events, and hands them to a view."""

import asyncio
import re
from contextlib import aclosing, nullcontext, suppress
from typing import TextIO

from rich.console import Console
from rich.live import Live

from finetune_api.status.job import JobStatus
from finetune_cli.cluster.pod_logs import logging_pods, read_log, selector_of
from finetune_cli.cluster.session import Session, has_ended
from finetune_cli.display.dashboard import Dashboard
from finetune_cli.display.job_history import JobHistory
from finetune_cli.display.plain_view import PlainView
from finetune_cli.display.status import outcome_lines
from finetune_operator.kube.client import ApiError

_LOG_LINES = 20_000
_REPORT_LINE = re.compile(r"step ([0-9]{1,12})/[0-9]+ +loss (-?[0-9]{1,12}\.[0-9]+)")


async def watch_job(session: Session, *, screen: TextIO) -> JobStatus:
    history, console = JobHistory(session.job), Console(file=screen, highlight=False)
    is_live = screen.isatty() and console.is_interactive
    view = Live(Dashboard(history), console=console, auto_refresh=False) if is_live else PlainView(screen, history)
    selector = f"involvedObject.uid={history.job.uid}"

    def note_outage(error: ApiError) -> None:
        history.outage = error.message
        view.refresh()

    async def follow_events() -> None:
        with suppress(ApiError):  # such as for a user who may not list them
            async with aclosing(session.kube.follow("Event", history.job.namespace, fieldSelector=selector)) as updates:
                async for events in updates:
                    history.update_events(events)
                    view.refresh()

    async def recall_losses() -> None:
        with suppress(ApiError):
            run = history.job.status.run
            losses = await _losses_in_the_log(session)
            if run and history.job.status.run and history.job.status.run.uri == run.uri:
                history.losses = losses | history.losses
                view.refresh()

    with suppress(ApiError):
        history.update_events(await session.kube.find("Event", history.job.namespace, fieldSelector=selector))
    with view if isinstance(view, Live) else nullcontext():
        view.refresh()
        if not has_ended(history.job):
            async with asyncio.TaskGroup() as tasks, aclosing(session.changes(note_outage)) as changes:
                background = [tasks.create_task(work()) for work in [follow_events] + [recall_losses] * is_live]
                async for job in changes:
                    history.update(job)
                    view.refresh()
                    if has_ended(job):
                        break
                for task in background:
                    task.cancel()
    print(*outcome_lines(history.job), sep="\n", file=screen, flush=True)
    return history.job.status


async def _losses_in_the_log(session: Session) -> dict[int, float]:
    """The status has only the latest loss, but the first pod's log has those of its attempt."""
    job = session.job
    bodies = await session.kube.find("Pod", job.namespace, labelSelector=selector_of(job))
    ledger = job.status.ledger
    current = ledger.workload.name if ledger and ledger.workload else None
    for pod in logging_pods(bodies):
        if pod.index == 0 and pod.attempt and current and pod.name.startswith(f"{current}-"):
            lines = await read_log(session.kube, pod, _LOG_LINES) or []
            return {int(match[1]): float(match[2]) for line in lines if (match := _REPORT_LINE.match(line.text))}
    return {}
