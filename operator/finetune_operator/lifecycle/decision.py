"""What a decision consists of, and the draft in which it is worked out."""

from dataclasses import dataclass, field

from finetune_api.base import Json
from finetune_api.reasons import Reason
from finetune_api.spec import JobSpec
from finetune_api.status.job import JobStatus, Ledger, Note, Phase, Run
from finetune_operator.job import Job
from finetune_operator.lifecycle.observation import Child, Observation
from finetune_operator.lifecycle.pods import Pod
from finetune_operator.settings import Settings

_NO_FAULT = (Reason.SPEC_CHANGED, Reason.REPLANNED, Reason.RESIZED, Reason.ALIAS_MOVED)


@dataclass(frozen=True)
class CreateWorkload:
    """Create what is missing of the workload that the status names."""

    deepspeed: Json | None = None
    near_devices: bool = False
    is_standby: bool = False  # or of the standby beside it


@dataclass(frozen=True)
class DeleteChild:
    child: Child


@dataclass(frozen=True)
class DeletePod:
    pod: Pod
    grace_seconds: int | None = None


@dataclass(frozen=True)
class Nudge:
    """Touch a child, which ends its controller's back-off."""

    child: Child
    now: int


@dataclass(frozen=True)
class Enqueue:
    """Name the job's queue on prepare or publish, where Kueue holds back even a Job that names none."""

    child: Child
    queue: str


@dataclass(frozen=True)
class SetStallSeconds:
    child: Child
    seconds: int


@dataclass(frozen=True)
class AnnounceStart:
    """Tell the agents that all pods run, which starts the clock on their wait for each other."""

    child: Child


@dataclass(frozen=True)
class DeleteJob:
    pass


Action = CreateWorkload | DeleteChild | DeletePod | Nudge | Enqueue | SetStallSeconds | AnnounceStart | DeleteJob


@dataclass(frozen=True)
class Event:
    warning: bool
    reason: str
    message: str


@dataclass(frozen=True)
class Decision:
    """The status is written first. So whatever exists was announced, and a restart can only repeat an action."""

    status: JobStatus
    actions: list[Action]
    events: list[Event]
    recheck_seconds: float | None  # until the clock alone may change the decision
    needs_resync: bool  # whether something that no watch reports may change it
    failure: str | None  # the reason of one that has just happened


@dataclass
class Draft:
    seen: Observation
    settings: Settings
    now: int
    status: JobStatus
    actions: list[Action] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    failure: str | None = None

    @property
    def job(self) -> Job:
        return self.seen.job

    @property
    def spec(self) -> JobSpec:
        return self.job.spec

    @property
    def ledger(self) -> Ledger:
        assert self.status.ledger
        return self.status.ledger

    @property
    def run(self) -> Run:
        assert self.status.run
        return self.status.run

    def interrupt(self, reason: str, message: str) -> None:
        """Ends the workload; another will follow."""
        phase = Phase.PUBLISHING if self.ledger.trained else Phase.RESTARTING
        self.ledger.workload = None
        self.ledger.interruption = Note(phase=phase, reason=reason, message=message)
        self.events.append(Event(reason not in _NO_FAULT, reason, message))

    def conclude(self, phase: Phase, reason: str, message: str) -> None:
        """Ends the workload; none will follow."""
        ledger = self.ledger
        if phase == Phase.FAILED and (ledger.trained or ledger.trained_earlier) and reason != Reason.GATE_FAILED:
            message += " The trained weights are safe. An edit of the job publishes them again, without training."
        if phase == Phase.FAILED and not (ledger.verdict and ledger.verdict.reason == reason):
            self.failure = reason
        ledger.workload = ledger.interruption = ledger.retry_at = ledger.waiting_since = None
        ledger.verdict = Note(phase=phase, reason=reason, message=message)
