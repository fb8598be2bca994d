"""Decides where a job's logs are: in its pods, in its run folder, or only in its status."""

import asyncio
from contextlib import aclosing

from finetune_api.protocol.replies import LogLine, LogsEnd
from finetune_api.protocol.requests import ReadLogs
from finetune_api.reasons import Reason
from finetune_api.status.job import Phase
from finetune_cli.cluster.helper_pod import ask_in_a_pod, place_of_run
from finetune_cli.cluster.options import HelperPodOptions
from finetune_cli.cluster.pod_logs import LoggingPod, follow_log, logging_pods, read_log, selector_of
from finetune_cli.cluster.session import Session, has_ended, is_in
from finetune_cli.display.log_output import Show
from finetune_cli.display.output import InputError, print_note
from finetune_cli.trainer import NoReplyError, read_replies
from finetune_operator.job import Job

_LAST_LINES_SECONDS = 5


async def show_logs(
    session: Session, *, request: ReadLogs, follow: bool, helper_pod: HelperPodOptions, show: Show
) -> None:
    job = session.job
    attempts = job.status.run.attempt if job.status.run else 0
    follow = follow and not _is_over(job, request)
    if not follow and (request.attempt or 0) > attempts:
        raise InputError(f"--attempt {request.attempt}: {job.name} has begun {attempts}. Name one of those, or none.")
    if follow:
        if is_in(job, Phase.SUSPENDED):
            await _show_stored(session, request, helper_pod, show)
        await _follow(session, request, show)
    elif not await _show_pods(session, request, show):
        await _show_stored(session, request, helper_pod, show)


async def _show_pods(session: Session, request: ReadLogs, show: Show) -> bool:
    """False if no pod has what was asked for."""
    job = session.job
    bodies = await session.kube.find("Pod", job.namespace, labelSelector=selector_of(job))
    pods = [] if has_ended(job) else [pod for pod in logging_pods(bodies) if _is_chosen(pod, request)]
    logs = await asyncio.gather(*(read_log(session.kube, pod, request.tail) for pod in pods))
    if not pods or None in logs:
        return False
    lines = [line for log in logs for line in log or [] if _is_of_the_rank(line, request)]
    for line in lines:
        show(line)
    if not lines:
        print_note(
            f"The pods of {job.name} have logged nothing{_describe_filters(request)} yet. --follow waits for it."
        )
    elif request.attempt is None and (attempt := pods[-1].attempt or 0) > 1:
        print_note(f"That is attempt {attempt}. For an earlier one, pass --attempt.")
    return True


async def _show_stored(session: Session, request: ReadLogs, helper_pod: HelperPodOptions, show: Show) -> None:
    job, status = session.job, session.job.status
    # Until prepare has claimed the folder, it may be unreachable, or another run's.
    is_ours = status.run and (status.run.attempt or (status.facts and status.reason != Reason.OUTPUT_CONFLICT))
    lines = await _read_stored(session, request, helper_pod) if is_ours else []
    failure = status.last_failure
    if not is_ours and failure and request.rank is None and request.attempt is None:
        texts = "\n".join(filter(None, (failure.log_tail, failure.message))).splitlines()
        kept = texts if request.tail is None else texts[max(0, len(texts) - request.tail) :]
        lines = [LogLine(source="prepare", text=text) for text in kept]
    for line in lines:
        show(line)
    if not lines:
        state = f"It is {status.phase or Phase.PENDING}. {status.message or ''}"
        print_note(f"{job.name} has no logs{_describe_filters(request)}. {state}".strip())


async def _read_stored(session: Session, request: ReadLogs, helper_pod: HelperPodOptions) -> list[LogLine]:
    run, lines = session.job.status.run, []
    assert run
    async with ask_in_a_pod(session, request, place_of_run(run.uri), helper_pod) as output:
        try:
            for reply in read_replies(output, LogLine, LogsEnd):
                if not isinstance(reply, LogLine):
                    break
                lines.append(reply)
        except NoReplyError as error:
            cause = error.last_line or "it gave no reason"
            raise InputError(f"The pod that reads the logs ended early: {cause}. Try --tail.") from error
    if isinstance(reply, LogsEnd) and (missing := reply.lines - len(lines)):
        print_note(f"The kubelet dropped {missing:,} lines. Ask for fewer with --attempt, --rank or --tail.")
    return lines


async def _follow(session: Session, request: ReadLogs, show: Show) -> None:
    job = session.job
    streams: dict[str, asyncio.Task[None]] = {}

    async def copy(pod: LoggingPod, tail: int | None) -> None:
        async with aclosing(follow_log(session.kube, pod, tail)) as lines:
            async for line in lines:
                if _is_of_the_rank(line, request):
                    show(line)

    async def find_pods() -> None:
        tail = request.tail
        async with aclosing(session.kube.follow("Pod", job.namespace, labelSelector=selector_of(job))) as updates:
            async for bodies in updates:
                for pod in logging_pods(bodies):
                    if pod.uid not in streams and _is_chosen(pod, request):
                        streams[pod.uid] = tasks.create_task(copy(pod, tail))
                tail = None  # a later pod is shown from its start

    async with asyncio.TaskGroup() as tasks:
        finder = tasks.create_task(find_pods())
        await session.until(lambda now: _is_over(now, request))
        finder.cancel()
        await asyncio.wait([finder, *streams.values()], timeout=_LAST_LINES_SECONDS)
        for stream in streams.values():
            stream.cancel()


def _is_over(job: Job, request: ReadLogs) -> bool:
    return has_ended(job) or bool(request.attempt and job.status.run and job.status.run.attempt > request.attempt)


def _is_chosen(pod: LoggingPod, request: ReadLogs) -> bool:
    return request.attempt in (None, pod.attempt) and (request.rank is None or pod.attempt is not None)


def _is_of_the_rank(line: LogLine, request: ReadLogs) -> bool:
    return request.rank is None or line.source.endswith(f"/rank-{request.rank}")


def _describe_filters(request: ReadLogs) -> str:
    options = " ".join(f"--{name} {value}" for name, value in request.to_json().items() if name != "command")
    return options and f" for {options}"
