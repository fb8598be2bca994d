"""One command's connection to a cluster: logging in, finding the job, Ctrl-C, and errors in the user's terms."""

import asyncio
import signal
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from dataclasses import dataclass
from threading import current_thread, main_thread
from typing import Any, TypeVar

from finetune_api import KIND
from finetune_api.base import Json
from finetune_api.reasons import did_you_mean
from finetune_api.status.job import FINAL_PHASES, Phase
from finetune_cli.cluster.options import ClusterOptions
from finetune_cli.display.output import InputError, harmless_lines
from finetune_operator.job import Job, read_job
from finetune_operator.kube.client import ApiError
from finetune_operator.kube.kubeconfig import Login, LoginError
from finetune_operator.kube.user_client import UserKube

T = TypeVar("T")
_INTERRUPTED = "Interrupted. That does not stop the job."


@dataclass(frozen=True)
class Session:
    """A client, and the job that a command is about."""

    kube: UserKube
    body: Json  # the job, as it was when the command began

    @property
    def job(self) -> Job:
        return _read(self.body)

    async def changes(self, on_outage: Callable[[ApiError], None] = lambda _: None) -> AsyncGenerator[Job, None]:
        """The job now, and after each change."""
        first = self.job
        updates = self.kube.follow(KIND, first.namespace, on_outage, fieldSelector=f"metadata.name={first.name}")
        async with aclosing(updates):
            async for bodies in updates:
                if not bodies or bodies[0]["metadata"]["uid"] != first.uid:
                    raise InputError(f"{first.name} was deleted. Its run folder is kept.")
                yield _read(bodies[0])

    async def until(self, holds: Callable[[Job], bool]) -> Job:
        """The job, as soon as that holds of it."""
        async with aclosing(self.changes()) as changes:
            while not holds(job := await anext(changes)):
                pass
        return job


def is_in(job: Job, *phases: Phase) -> bool:
    """Whether the job is in one of the phases with its current spec. Right after an edit, the status is older."""
    return job.status.phase in phases and job.status.observed_generation >= job.generation


def has_ended(job: Job) -> bool:
    return is_in(job, *FINAL_PHASES)


def with_job(cluster: ClusterOptions, name: str, work: Callable[[Session], Awaitable[T]]) -> T:
    """Finds the job, and runs `work` on it."""

    async def find_the_job(kube: UserKube, namespace: str) -> T:
        body = await kube.get(KIND, namespace, name)
        if body is None:
            raise InputError(await _describe_absence(kube, namespace, name))
        return await work(Session(kube, body))

    return with_cluster(cluster, find_the_job)


def with_cluster(cluster: ClusterOptions, work: Callable[[UserKube, str], Awaitable[T]]) -> T:
    """Logs in, and runs `work` with a client and the namespace."""
    try:
        login = Login(cluster.kubeconfig, cluster.context)
        kube = UserKube(login)
        return _run(_until_interrupted(kube, cluster.namespace or login.namespace, work))
    except (KeyboardInterrupt, asyncio.CancelledError):
        raise InputError(_INTERRUPTED) from None
    except (InputError, LoginError) as error:  # either may quote a pod or a server
        raise InputError(harmless_lines(str(error))) from error
    except ApiError as error:
        raise InputError(harmless_lines(_describe(error, kube.server))) from error


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    """A notebook's thread has a loop already, so there the coroutine gets a thread of its own."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        loop = asyncio.new_event_loop()
        task = loop.create_task(coroutine)
        with closing(loop), ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)
    return asyncio.run(coroutine)


async def _until_interrupted(kube: UserKube, namespace: str, work: Callable[[UserKube, str], Awaitable[T]]) -> T:
    task = asyncio.current_task()
    assert task
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if current_thread() is main_thread() else ()
    for number in signals:  # only the first counts, so that cleaning up ends
        asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
    try:
        return await work(kube, namespace)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    finally:
        await kube.close()


def _read(body: Json) -> Job:
    job = read_job(body)
    if job.status.phase is None and (body.get("status") or {}).get("phase"):
        raise InputError(f"The status of {job.name} is a newer release's. Upgrade this command.")
    return job


async def _describe_absence(kube: UserKube, namespace: str, name: str) -> str:
    hint = ""
    try:
        hint = did_you_mean(name, [each["metadata"]["name"] for each in await kube.find(KIND, namespace)])
    except ApiError as error:
        if error.code == 404:
            return f"The cluster at {kube.server} has no {KIND}s. Install the chart, or pass another --context."
    return f"There is no {KIND} {name} in the namespace {namespace}.{hint or ' Pass -n, or see kubectl get ftj -A.'}"


def _describe(error: ApiError, server: str) -> str:
    if error.code == 0:
        cause = str(error.__cause__ or "") or "timed out"
        return f"The cluster at {server} does not answer: {cause}. Check the network, --context and KUBECONFIG."
    if error.code == 401:
        return f"The cluster at {server} does not accept the kubeconfig's credentials. Log in again."
    cure = " Ask the cluster's admin for that right." if error.code == 403 and " cannot " in error.message else ""
    return f"The cluster refused: {error.message.rstrip('. ')}.{cure}"
