"""What the watches last said of every job and its objects."""

import json
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import getitem
from typing import Any

from finetune_api.base import Json
from finetune_api.status.reports import AgentState
from finetune_api.times import parse_timestamp
from finetune_operator.job import trimmed
from finetune_operator.lifecycle.followers import Follower
from finetune_operator.lifecycle.observation import Child, Refusal, read_child
from finetune_operator.lifecycle.pods import Pod, read_pod

Key = tuple[str, str]  # a job's namespace and name
_KEEP_DELETED_SECONDS = 300


@dataclass(frozen=True, slots=True)
class StoredJob:
    """A job as text, which is a tenth of its parsed size, with the few fields that polling and the metrics read."""

    text: str
    uid: str
    version: str
    labels: dict[str, str]
    phase: str
    reason: str
    progress: Json
    result: Json  # its scores and its gate alone
    workload: str | None
    held_devices: int
    queued_since: int | None
    checkpoint_time: int | None
    next_run_time: int | None
    unready_followers: int | None  # of a job that has any, once it has published a run

    @classmethod
    def of(cls, body: Json) -> "StoredJob":
        metadata, status = body["metadata"], body.get("status") or {}
        ledger, followers = status.get("ledger", {}), status.get("published") and status.get("followers")
        return cls(
            text=json.dumps(trimmed(body), separators=(",", ":")),
            uid=metadata["uid"],
            version=metadata["resourceVersion"],
            labels=metadata.get("labels") or {},
            phase=status.get("phase", "Pending"),
            reason=status.get("reason", ""),
            progress=status.get("progress", {}),
            result={key: value for key, value in status.get("result", {}).items() if key in ("scores", "gate")},
            workload=ledger.get("workload", {}).get("name"),
            held_devices=ledger.get("heldDevices", 0),
            queued_since=ledger.get("queuedSince"),
            checkpoint_time=_time_at(status, "checkpoints", "latest", "time"),
            next_run_time=_time_at(status, "nextRunTime"),
            unready_followers=sum(not each.get("ready") for each in followers) if followers else None,
        )

    def is_as_new_as(self, body: Json) -> bool:
        other = body["metadata"]["resourceVersion"]
        return (len(self.version), self.version) >= (len(other), other)  # they count up


def _time_at(status: Any, *path: str) -> int | None:
    try:
        return parse_timestamp(reduce(getitem, path, status))
    except (KeyError, ValueError):  # a namespace's admin may have written the status
        return None


@dataclass(slots=True)
class Entry:
    job: StoredJob | None = None
    children: dict[str, Child] = field(default_factory=dict)  # by UID, like the pods
    pods: dict[str, Pod] = field(default_factory=dict)
    followers: dict[tuple[str, str], Follower] = field(default_factory=dict)  # by kind and name
    gone_at: dict[str, float] = field(default_factory=dict)
    agent: AgentState | None = None
    refusal: Refusal | None = None
    must_read_live: bool = False  # a request has failed, so the next pass reads live
    is_resync: bool = False  # the next pass also reads Events

    def refresh(self, body: Json) -> None:
        """With the API server's answer, unless the watch has since said that the job is gone."""
        if self.job and self.job.uid == body["metadata"]["uid"] and not self.job.is_as_new_as(body):
            self.job = StoredJob.of(body)

    def put(self, kind: str, body: Json) -> bool:
        """Returns whether anything has changed that a decision goes by."""
        uid = body["metadata"]["uid"]
        if uid in self.gone_at:
            return False
        if kind == "Pod":
            earlier_pod, self.pods[uid] = self.pods.get(uid), read_pod(body)
            return earlier_pod != self.pods[uid]
        earlier, self.children[uid] = self.children.get(uid), read_child(kind, body)
        return earlier != self.children[uid]

    def mark_deleted(self, uid: str) -> None:
        """A deleted pod is kept for a while, since its last report can be read nowhere else."""
        self.gone_at.setdefault(uid, time.monotonic())
        self.children.pop(uid, None)
        if uid in self.pods:
            self.pods[uid] = replace(self.pods[uid], gone=True)

    def uids(self, kind: str) -> list[str]:
        if kind == "Pod":
            return [uid for uid, pod in self.pods.items() if not pod.gone]
        return [uid for uid, child in self.children.items() if child.kind == kind]


class Cache(defaultdict[Key, Entry]):
    def __init__(self) -> None:
        super().__init__(Entry)

    def tidy(self) -> None:
        long_ago = time.monotonic() - _KEEP_DELETED_SECONDS
        for key, entry in list(self.items()):
            for uid in [uid for uid, when in entry.gone_at.items() if when < long_ago]:
                del entry.gone_at[uid]
                entry.pods.pop(uid, None)
            if not (entry.job or entry.children or entry.pods or entry.gone_at or entry.followers):
                del self[key]
