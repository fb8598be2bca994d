"""Reads a run folder's logs, for `finetune logs` once the job's pods are gone. It writes nothing there."""

import re

from finetune_api.protocol.replies import LogLine, LogsEnd, Send
from finetune_api.protocol.requests import ReadLogs
from finetune_trainer.run.folder import StoredRun


def send_logs(run: StoredRun, request: ReadLogs, send: Send) -> None:
    count = 0
    for name in _chosen(list(run.store.files("logs")), request):
        content = (run.store.read(f"logs/{name}") or b"").decode(errors="replace")
        lines = [line for line in re.split(r"[\r\n]+", content) if line]
        source = re.sub(r"^(\w+)/\1$", r"\1", name.removesuffix(".log").removesuffix(".txt"))
        for text in lines if request.tail is None else lines[max(0, len(lines) - request.tail) :]:
            send(LogLine(source=source, text=text))
            count += 1
    send(LogsEnd(lines=count))


def _chosen(names: list[str], request: ReadLogs) -> list[str]:
    if request.attempt is not None:
        names = [name for name in names if name.startswith(f"attempt-{request.attempt}/")]
    if request.rank is not None:
        names = [name for name in names if f"/rank-{request.rank}." in name]
    # In a released run's folder, torchrun only repeats the ranks' errors at length, unless no rank got to speak.
    with_ranks = {name.partition("/")[0] for name in names if "/rank-" in name}
    names = [name for name in names if "/torchrun" not in name or name.partition("/")[0] not in with_ranks]
    return sorted(names, key=_in_order_of_time)


def _in_order_of_time(name: str) -> tuple[int, str]:
    stage = {"prepare": 0, "publish": 2}.get(name.partition("/")[0], 1)
    return stage, re.sub(r"[0-9]+", lambda number: number[0].zfill(12), name)
