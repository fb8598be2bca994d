"""The logs of the pods that a job has now, on either back end."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from finetune_api.base import Json
from finetune_api.catalog.traits import ROLES
from finetune_api.protocol import labels
from finetune_api.protocol.replies import LogLine
from finetune_operator.backends import identify_pod
from finetune_operator.job import Job
from finetune_operator.kube.client import ApiError
from finetune_operator.kube.user_client import UserKube, is_transient
from finetune_operator.lifecycle.pods import read_pod

_RECONNECT_SECONDS = 1
_GONE = (400, 404)  # the container, or the pod


@dataclass(frozen=True, order=True)
class LoggingPod:
    created: str
    index: int
    namespace: str
    name: str
    uid: str
    container: str
    role: str
    attempt: int | None
    running: bool


def selector_of(job: Job) -> str:
    return f"{labels.JOB}={job.name},{labels.WORKLOAD}"


def logging_pods(bodies: list[Json]) -> list[LoggingPod]:
    """Those with a log to read. A restarted container has none, since its agent only repeats the outcome."""
    pods = [(body["metadata"], read_pod(body)) for body in bodies]
    found = []
    for metadata, pod in pods:
        if pod.has_run and not pod.restarted:
            theirs = metadata["labels"]
            role, attempt = theirs.get(labels.ROLE, ""), theirs.get(labels.ATTEMPT, "")
            found.append(
                LoggingPod(
                    created=min(other["creationTimestamp"] for other, peer in pods if peer.workload == pod.workload),
                    index=pod.index,
                    namespace=metadata["namespace"],
                    name=pod.name,
                    uid=pod.uid,
                    container=identify_pod(theirs)[0],
                    role=role,
                    attempt=int(attempt) if role in ROLES and ROLES[role].trains and attempt.isdecimal() else None,
                    running=pod.running,
                )
            )
    return sorted(found)


async def read_log(kube: UserKube, pod: LoggingPod, tail: int | None) -> list[LogLine] | None:
    """None if the pod has gone meanwhile."""
    try:
        return [_line(pod, text) async for text in kube.log(pod.namespace, pod.name, pod.container, **_tail(tail))]
    except ApiError as error:
        if error.code not in _GONE:
            raise
        return None


async def follow_log(kube: UserKube, pod: LoggingPod, tail: int | None) -> AsyncGenerator[LogLine, None]:
    """Until the container ends. Proxies cut quiet streams, so it connects again, and skips what it has seen."""
    latest, is_last = "", False
    while True:
        seen, query = latest, {"sinceTime": latest} if latest else _tail(tail)
        try:
            stream = kube.log(pod.namespace, pod.name, pod.container, follow="true", timestamps="true", **query)
            async with aclosing(stream):
                async for stamped in stream:
                    time, _, text = stamped.partition(" ")
                    # A line with no time is the kubelet's own, about a container that it has just removed.
                    if re.match(r"[0-9]{4}-", time) and time > seen:
                        latest = max(latest, time)
                        yield _line(pod, text)
        except ApiError as error:
            if error.code not in _GONE and not is_transient(error):
                raise
        if is_last or not pod.running:
            return
        await asyncio.sleep(_RECONNECT_SECONDS)
        is_last = not await _may_say_more(kube, pod)  # it may have spoken its last words while the stream was cut


async def _may_say_more(kube: UserKube, pod: LoggingPod) -> bool:
    try:
        body = await kube.get("Pod", pod.namespace, pod.name)
    except ApiError as error:
        if not is_transient(error):
            raise
        return True
    return any(now.uid == pod.uid and now.running for now in logging_pods([body] if body else []))


def _tail(tail: int | None) -> dict[str, str]:
    return {} if tail is None else {"tailLines": str(tail)}


def _line(pod: LoggingPod, text: str) -> LogLine:
    """Named as its file in the run folder is. The agent has put the process in front of each line but its own."""
    match = re.match(r"\[([a-z]+(?:-[0-9]+)?)\] ", text)
    process, text = (match[1], text[match.end() :]) if match else ("agent", text)
    if pod.attempt is None:
        return LogLine(source=pod.role, text=text)
    node = "" if process.startswith("rank-") else f"-node-{pod.index}"
    return LogLine(source=f"attempt-{pod.attempt}/{process}{node}", text=text)
