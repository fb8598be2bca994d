"""A pod, boiled down to what the lifecycle asks of it. Only the trainer container counts, never a sidecar."""

from dataclasses import dataclass

from pydantic import ValidationError

from finetune_api.base import Json
from finetune_api.protocol import labels
from finetune_api.status.reports import Outcome
from finetune_api.times import parse_timestamp
from finetune_operator.backends import identify_pod

_PODS_READY_REASONS = ("PodsReadyTimeout", "RequeuingLimitExceeded")  # the second, if it will not try again


@dataclass(frozen=True)
class Exit:
    code: int
    reason: str = ""
    time: int = 0
    outcome: Outcome | None = None
    runtime_message: str = ""  # why the container could not start


@dataclass(frozen=True)
class Waiting:
    container: str
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Pod:
    """One of a job's pods. It holds only what decisions go by, so that other changes of it start no pass."""

    name: str
    uid: str
    workload: str
    index: int = 0
    devices: int = 0
    group_size: int = 1
    node: str | None = None
    address: str | None = None
    running: bool = False
    restarted: bool = False
    exit: Exit | None = None
    finished: bool = False  # the pod's own phase is final
    deleted_by: int | None = None  # the end of its grace period
    gone: bool = False
    disruption: str | None = None  # what Kubernetes says of an eviction or a preemption
    unschedulable: str | None = None
    gated: bool = False  # by Kueue
    is_late_for_its_queue: bool = False  # Kueue has evicted it, since the pods were not all ready in time
    queue_group: str | None = None  # the name of its Workload there
    has_sandbox: bool = False  # so its volumes are mounted
    waiting: tuple[Waiting, ...] = ()

    @property
    def outcome(self) -> Outcome | None:
        return self.exit.outcome if self.exit else None

    @property
    def leaving(self) -> bool:
        return self.gone or self.deleted_by is not None

    @property
    def has_run(self) -> bool:
        return self.running or self.restarted or self.exit is not None


def read_pod(body: Json) -> Pod:
    metadata, status = body["metadata"], body.get("status", {})
    annotations = metadata.get("annotations", {})
    conditions = {each["type"]: each for each in status.get("conditions") or []}
    containers = (status.get("initContainerStatuses") or []) + (status.get("containerStatuses") or [])
    trainer_name, index = identify_pod(metadata["labels"])
    trainer: Json = next((each for each in containers if each["name"] == trainer_name), {})
    scheduling = conditions.get("PodScheduled", {})
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        workload=metadata["labels"][labels.WORKLOAD],
        index=index,
        devices=labels.number_in(annotations.get(labels.DEVICES), 0),
        group_size=labels.number_in(annotations.get(labels.GROUP_SIZE), 1),
        node=body["spec"].get("nodeName"),
        address=status.get("podIP"),
        running="running" in trainer.get("state", {}),
        restarted=trainer.get("restartCount", 0) > 0,
        exit=_exit(trainer),
        finished=status.get("phase") in ("Succeeded", "Failed"),
        deleted_by=parse_timestamp(metadata["deletionTimestamp"]) if "deletionTimestamp" in metadata else None,
        disruption=_disruption(status, conditions),
        unschedulable=scheduling.get("message", "") if scheduling.get("reason") == "Unschedulable" else None,
        gated=any(gate["name"] == labels.QUEUE_GATE for gate in body["spec"].get("schedulingGates") or []),
        is_late_for_its_queue=is_a_pods_ready_timeout(conditions.get("TerminationTarget", {})),
        queue_group=metadata["labels"].get(labels.POD_GROUP) or annotations.get(labels.POD_GROUP),
        has_sandbox=conditions.get("PodReadyToStartContainers", {}).get("status") == "True",
        waiting=tuple(filter(None, map(_waiting, containers))),
    )


def is_a_pods_ready_timeout(condition: Json) -> bool:
    """Whether Kueue's condition, on a pod or a Workload, tells of an eviction by its setting waitForPodsReady."""
    return condition.get("status") == "True" and condition.get("reason", "").endswith(_PODS_READY_REASONS)


def _exit(container: Json) -> Exit | None:
    """The exit that says most. A restart that follows one reports it again, or adds nothing."""
    states = (container.get(key, {}).get("terminated") for key in ("lastState", "state"))
    exits = [_read_exit(state) for state in states if state and state.get("reason") != "ContainerStatusUnknown"]
    return next((each for each in exits if each.outcome), exits[0] if exits else None)


def _read_exit(state: Json) -> Exit:
    reason, message = state.get("reason", ""), state.get("message", "")
    try:
        outcome = Outcome.model_validate_json(message)
    except ValidationError:
        outcome = None
    return Exit(
        code=state.get("exitCode", 0),
        reason=reason,
        time=parse_timestamp(state["finishedAt"]) if state.get("finishedAt") else 0,
        outcome=outcome,
        runtime_message=message if reason in ("StartError", "ContainerCannotRun") else "",
    )


def _disruption(status: Json, conditions: dict[str, Json]) -> str | None:
    if status.get("phase") == "Failed" and status.get("reason"):  # the kubelet evicted it or turned it away
        return str(status.get("message") or status["reason"])
    for kind in ("DisruptionTarget", "TerminationTarget"):  # the second is Kueue's
        if (target := conditions.get(kind, {})).get("status") == "True":
            return str(target.get("message") or target.get("reason"))
    return None


def _waiting(container: Json) -> Waiting | None:
    state = container.get("state", {})
    if waiting := state.get("waiting"):
        return Waiting(container["name"], waiting.get("reason", ""), waiting.get("message", ""))
    if (ended := state.get("terminated")) and ended.get("exitCode"):
        return Waiting(container["name"], "Error", f"it exited with code {ended['exitCode']}")
    return None
