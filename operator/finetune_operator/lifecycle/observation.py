"""All that one decision may know."""

from dataclasses import dataclass, field

from finetune_api import job_file, labels
from finetune_api.base import Json
from finetune_api.reports import AgentState
from finetune_api.times import parse_timestamp
from finetune_operator.job import Job
from finetune_operator.lifecycle.pods import Pod
from finetune_operator.planning.nodes import Node

RUNNERS = ("Job", "StatefulSet", "PyTorchJob")
_ENDS = ("Complete", "Succeeded", "Failed")


@dataclass(frozen=True, slots=True)
class Child:
    """A workload's object other than a pod."""

    kind: str
    name: str
    uid: str
    deleting: bool = False
    finished: bool = False  # a runner that will make no more pods
    queue: str | None = None
    suspended: bool = False  # by its queue
    unanswered_since: int | None = None  # a PyTorchJob's creation, until its controller has written a status
    nudged_at: int = 0
    stall_seconds: str | None = None  # a ConfigMap's


@dataclass(frozen=True)
class Claim:
    bound: bool
    shared: bool  # between nodes
    shared_for_reading: bool = False


@dataclass(frozen=True)
class WarningEvent:
    about: str  # an object's UID
    reason: str
    message: str


@dataclass(frozen=True)
class Refusal:
    """The API server's answer when a workload's object was last created."""

    workload: str
    code: int
    message: str


@dataclass(frozen=True)
class Surroundings:
    """What is read on demand rather than watched. An object that does not exist has no entry."""

    claims: dict[str, Claim] = field(default_factory=dict)
    config_maps: dict[str, dict[str, str]] = field(default_factory=dict)
    jobs: dict[str, Job] = field(default_factory=dict)  # those that job:// URIs name
    warnings: list[WarningEvent] = field(default_factory=list)  # the newest first
    lost_nodes: frozenset[str] = frozenset()
    nodes: list[Node] = field(default_factory=list)  # only when the first plan is due


@dataclass(frozen=True)
class Observation:
    job: Job
    children: list[Child] = field(default_factory=list)
    pods: list[Pod] = field(default_factory=list)  # with those that were lately seen to go
    surroundings: Surroundings = field(default_factory=Surroundings)
    agent: AgentState | None = None
    refusal: Refusal | None = None

    def pods_of(self, workload: str) -> list[Pod]:
        return sorted((pod for pod in self.pods if pod.workload == workload), key=lambda pod: pod.index)

    def runner_of(self, workload: str) -> Child | None:
        return next((child for child in self.children if child.name == workload and child.kind in RUNNERS), None)

    def warning(self, uid: str, reason: str) -> str | None:
        matches = (each.message for each in self.surroundings.warnings if (each.about, each.reason) == (uid, reason))
        return next(matches, None)


def read_child(kind: str, body: Json) -> Child:
    metadata = body["metadata"]
    conditions = body.get("status", {}).get("conditions") or []
    spec, is_unanswered = body.get("spec", {}), kind == "PyTorchJob" and not conditions
    nudged_at = metadata.get("annotations", {}).get(labels.NUDGED_AT, "")
    return Child(
        kind=kind,
        name=metadata["name"],
        uid=metadata["uid"],
        deleting="deletionTimestamp" in metadata,
        finished=any(each["type"] in _ENDS and each["status"] == "True" for each in conditions),
        queue=metadata.get("labels", {}).get(labels.QUEUE),
        suspended=bool(spec.get("runPolicy", spec).get("suspend")),
        unanswered_since=parse_timestamp(metadata["creationTimestamp"]) if is_unanswered else None,
        nudged_at=int(nudged_at) if nudged_at.isdecimal() and len(nudged_at) < 12 else 0,
        stall_seconds=body.get("data", {}).get(job_file.STALL_FILE),
    )


def read_claim(body: Json) -> Claim:
    modes = body["spec"].get("accessModes", [])
    return Claim(body.get("status", {}).get("phase") == "Bound", "ReadWriteMany" in modes, "ReadOnlyMany" in modes)
