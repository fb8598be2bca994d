"""Decides where a job's logs are: in its pods, in its run folder, or only in its status."""

import asyncio
from contextlib import aclosing

from finetune_api.protocol.stored_logs import LogChoice, LogLine
from finetune_api.reasons import Reason
from finetune_api.status.job import Phase
from finetune_cli.cluster.output_pod import Reader
from finetune_cli.cluster.pod_logs import LoggingPod, follow_log, logging_pods, read_log, selector_of
from finetune_cli.cluster.session import Session, has_ended, is_in, remark
from finetune_cli.cluster.stored_logs import read_stored_logs
from finetune_cli.display.log_output import Show
from finetune_cli.display.output import InputError
from finetune_operator.job import Job

_LAST_LINES_SECONDS = 5


async def show_logs(session: Session, *, choice: LogChoice, follow: bool, reader: Reader, show: Show) -> None:
    job = session.job
    attempts = job.status.run.attempt if job.status.run else 0
    follow = follow and not _is_over(job, choice)
    if not follow and (choice.attempt or 0) > attempts:
        raise InputError(f"--attempt {choice.attempt}: {job.name} has begun {attempts}. Name one of those, or none.")
    if follow:
        if is_in(job, Phase.SUSPENDED):
            await _show_stored(session, choice, reader, show)
        await _follow(session, choice, show)
    elif not await _show_pods(session, choice, show):
        await _show_stored(session, choice, reader, show)


async def _show_pods(session: Session, choice: LogChoice, show: Show) -> bool:
    """False if no pod has what was asked for."""
    job = session.job
    bodies = await session.kube.find("Pod", job.namespace, labelSelector=selector_of(job))
    pods = [] if has_ended(job) else [pod for pod in logging_pods(bodies) if _is_chosen(pod, choice)]
    logs = await asyncio.gather(*(read_log(session.kube, pod, choice.tail) for pod in pods))
    if not pods or None in logs:
        return False
    lines = [line for log in logs for line in log or [] if _is_of_the_rank(line, choice)]
    for line in lines:
        show(line)
    if not lines:
        remark(f"The pods of {job.name} have logged nothing{_narrowed(choice)} yet. --follow waits for it.")
    elif choice.attempt is None and (attempt := pods[-1].attempt or 0) > 1:
        remark(f"That is attempt {attempt}. For an earlier one, pass --attempt.")
    return True


async def _show_stored(session: Session, choice: LogChoice, reader: Reader, show: Show) -> None:
    job, status = session.job, session.job.status
    # Until prepare has claimed the folder, it may be unreachable, or another run's.
    is_ours = status.run and (status.run.attempt or (status.facts and status.reason != Reason.OUTPUT_CONFLICT))
    lines = await read_stored_logs(session, choice, reader) if is_ours else []
    failure = status.last_failure
    if not is_ours and failure and choice.rank is None and choice.attempt is None:
        texts = "\n".join(filter(None, (failure.log_tail, failure.message))).splitlines()
        kept = texts if choice.tail is None else texts[max(0, len(texts) - choice.tail) :]
        lines = [LogLine(source="prepare", text=text) for text in kept]
    for line in lines:
        show(line)
    if not lines:
        standing = f"It is {status.phase or Phase.PENDING}. {status.message or ''}"
        remark(f"{job.name} has no logs{_narrowed(choice)}. {standing}".strip())


async def _follow(session: Session, choice: LogChoice, show: Show) -> None:
    job = session.job
    streams: dict[str, asyncio.Task[None]] = {}

    async def copy(pod: LoggingPod, tail: int | None) -> None:
        async with aclosing(follow_log(session.kube, pod, tail)) as lines:
            async for line in lines:
                if _is_of_the_rank(line, choice):
                    show(line)

    async def find_pods() -> None:
        tail = choice.tail
        async with aclosing(session.kube.follow("Pod", job.namespace, labelSelector=selector_of(job))) as updates:
            async for bodies in updates:
                for pod in logging_pods(bodies):
                    if pod.uid not in streams and _is_chosen(pod, choice):
                        streams[pod.uid] = tasks.create_task(copy(pod, tail))
                tail = None  # a later pod is shown from its start

    async with asyncio.TaskGroup() as tasks:
        finder = tasks.create_task(find_pods())
        async with aclosing(session.changes()) as changes:
            async for now in changes:
                if _is_over(now, choice):
                    break
        finder.cancel()
        await asyncio.wait([finder, *streams.values()], timeout=_LAST_LINES_SECONDS)
        for stream in streams.values():
            stream.cancel()


def _is_over(job: Job, choice: LogChoice) -> bool:
    return has_ended(job) or bool(choice.attempt and job.status.run and job.status.run.attempt > choice.attempt)


def _is_chosen(pod: LoggingPod, choice: LogChoice) -> bool:
    return choice.attempt in (None, pod.attempt) and (choice.rank is None or pod.attempt is not None)


def _is_of_the_rank(line: LogLine, choice: LogChoice) -> bool:
    return choice.rank is None or line.source.endswith(f"/rank-{choice.rank}")


def _narrowed(choice: LogChoice) -> str:
    options = " ".join(f"--{name} {value}" for name, value in choice.to_json().items())
    return options and f" for {options}"
