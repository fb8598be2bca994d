"""All that one decision may know."""

from dataclasses import dataclass, field

from finetune_api.base import Json
from finetune_api.protocol import job_file, labels
from finetune_api.status.job import Workload
from finetune_api.status.reports import AgentState
from finetune_api.times import parse_timestamp
from finetune_operator.backends import runners
from finetune_operator.job import Job
from finetune_operator.lifecycle.followers import Follower
from finetune_operator.lifecycle.pods import Pod, is_a_pods_ready_timeout
from finetune_operator.planning.nodes import Node

RUNNERS = tuple(runners())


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
    unanswered_since: int | None = None  # a runner's creation, until its controller has written a status
    nudged_at: int = 0
    stall_seconds: str | None = None  # a ConfigMap's
    announces_start: bool = False  # a ConfigMap's: it tells the agents that all pods run


@dataclass(frozen=True)
class Claim:
    """A PersistentVolumeClaim's state, which decides where and on how many nodes it can be mounted."""

    bound: bool
    shared: bool  # between nodes
    shared_for_reading: bool = False
    waits_for_a_pod: bool = False  # its volume will be made where its first pod runs


@dataclass(frozen=True)
class Admission:
    """What Kueue says of a workload that it holds back."""

    is_known: bool  # to Kueue
    message: str = ""
    is_misconfigured: bool = False
    was_late: bool = False  # it was admitted, and evicted since its pods were not all ready in time


@dataclass(frozen=True)
class WarningEvent:
    """A Kubernetes Event of the type Warning, which may explain a wait or an eviction."""

    about: str  # an object's UID
    reason: str
    message: str


@dataclass(frozen=True)
class Refusal:
    """The API server's answer when a workload's object was last created."""

    workload: str
    code: int
    message: str
    kind: str | None = None


@dataclass(frozen=True)
class Surroundings:
    """What is read on demand rather than watched. An object that does not exist has no entry."""

    claims: dict[str, Claim] = field(default_factory=dict)
    config_maps: dict[str, dict[str, str]] = field(default_factory=dict)
    jobs: dict[str, Job] = field(default_factory=dict)  # those that job:// URIs name, and those that they wait for
    warnings: list[WarningEvent] = field(default_factory=list)  # the newest first
    lost_nodes: frozenset[str] = frozenset()
    nodes: list[Node] = field(default_factory=list)  # only for the first plan, and to bind a claim
    device_classes: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # of podTemplate's resource claims
    scaling_up: bool = False  # an autoscaler has promised a node to one of the pods
    admission: Admission | None = None
    uris_of_other_jobs: set[str] | None = None  # of their runs and their bases; read only for output.keepRuns


@dataclass(frozen=True)
class Observation:
    """A job, its objects and its surroundings at one moment: the whole input of `decide`."""

    job: Job
    children: list[Child] = field(default_factory=list)
    pods: list[Pod] = field(default_factory=list)  # with those that were lately seen to go
    surroundings: Surroundings = field(default_factory=Surroundings)
    agent: AgentState | None = None
    refusal: Refusal | None = None
    followers: list[Follower] = field(default_factory=list)

    @property
    def workload(self) -> Workload | None:
        return self.job.status.ledger.workload if self.job.status.ledger else None

    def pods_of(self, workload: str) -> list[Pod]:
        return sorted((pod for pod in self.pods if pod.workload == workload), key=lambda pod: pod.index)

    def runner_of(self, workload: str) -> Child | None:
        return next((child for child in self.children if child.name == workload and child.kind in RUNNERS), None)

    def is_held_by_a_queue(self, workload: str) -> bool:
        """Kueue suspends a runner, or gates a StatefulSet's pods."""
        runner = self.runner_of(workload)
        return bool(runner and runner.suspended) or any(pod.gated for pod in self.pods_of(workload))

    def warning(self, uid: str, reason: str) -> str | None:
        matches = (each.message for each in self.surroundings.warnings if (each.about, each.reason) == (uid, reason))
        return next(matches, None)


def read_child(kind: str, body: Json) -> Child:
    metadata = body["metadata"]
    conditions = body.get("status", {}).get("conditions") or []
    backend = runners().get(kind)
    is_unanswered = backend and backend.controller and not body.get("status")
    final = backend.final_conditions if backend else ()
    nudged_at = metadata.get("annotations", {}).get(labels.NUDGED_AT, "")
    return Child(
        kind=kind,
        name=metadata["name"],
        uid=metadata["uid"],
        deleting="deletionTimestamp" in metadata,
        finished=any(each["type"] in final and each["status"] == "True" for each in conditions),
        queue=metadata.get("labels", {}).get(labels.QUEUE),
        suspended=bool(backend and backend.is_suspended(body)),
        unanswered_since=parse_timestamp(metadata["creationTimestamp"]) if is_unanswered else None,
        nudged_at=int(nudged_at) if nudged_at.isdecimal() and len(nudged_at) < 12 else 0,
        stall_seconds=body.get("data", {}).get(job_file.STALL_FILE),
        announces_start=job_file.STARTED_FILE in body.get("data", {}),
    )


def is_bound(claim: Json) -> bool:
    return bool(claim.get("status", {}).get("phase") == "Bound")


def read_claim(body: Json, storage_classes: dict[str, Json] | None = None) -> Claim:
    modes, storage_class = body["spec"].get("accessModes", []), body["spec"].get("storageClassName")
    is_late = (storage_classes or {}).get(storage_class, {}).get("volumeBindingMode") == "WaitForFirstConsumer"
    return Claim(is_bound(body), "ReadWriteMany" in modes, "ReadOnlyMany" in modes, is_late and not is_bound(body))


def read_device_classes(body: Json) -> list[str]:
    """The DeviceClasses that a ResourceClaim, or a template for one, asks for."""
    requests = body["spec"].get("spec", body["spec"]).get("devices", {}).get("requests", [])
    return [each["deviceClassName"] for one in requests for each in one.get("firstAvailable") or [one["exactly"]]]


def read_admission(workload: Json | None) -> Admission:
    if workload is None:
        return Admission(is_known=False)
    status = workload.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions") or []}
    quota, was_late = conditions.get("QuotaReserved", {}), is_a_pods_ready_timeout(conditions.get("Evicted", {}))
    if quota.get("status") == "True":
        checks = [each for each in status.get("admissionChecks") or [] if each["state"] != "Ready"]
        message = "; ".join(f"admission check {each['name']} is {each['state']}: {each['message']}" for each in checks)
        return Admission(True, message, was_late=was_late)
    # Older releases give one reason for a queue that is missing and for one that is only paused.
    is_missing = quota.get("reason") == "Inadmissible" and "doesn't exist" in quota.get("message", "")
    return Admission(True, quota.get("message", ""), is_missing or quota.get("reason") == "Misconfigured", was_late)
