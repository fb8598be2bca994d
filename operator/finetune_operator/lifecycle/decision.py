"""What a decision consists of: the next status, actions and Events."""

from dataclasses import dataclass

from finetune_api.base import Json
from finetune_api.status.job import PHASES_OF_REST, JobStatus, Phase
from finetune_operator.lifecycle.followers import Follower
from finetune_operator.lifecycle.observation import Child
from finetune_operator.lifecycle.pods import Pod


@dataclass(frozen=True)
class CreateWorkload:
    """Create what is missing of the workload that the status names."""

    deepspeed: Json | None = None
    near_devices: bool = False
    is_standby: bool = False  # create the standby beside it instead
    needed_runs: list[str] | None = None


@dataclass(frozen=True)
class DeleteChild:
    """Delete an object of a workload that has ended."""

    child: Child


@dataclass(frozen=True)
class DeletePod:
    """Delete a pod, with its own grace period unless it has nothing to save."""

    pod: Pod
    grace_seconds: int | None = None


@dataclass(frozen=True)
class PatchChild:
    """Apply a merge patch to one of a workload's objects."""

    child: Child
    patch: Json
    is_routine: bool = True  # a stale cache can make it needless, but never wrong


@dataclass(frozen=True)
class MoveFollower:
    """Apply a merge patch to a follower, unless it has changed since it was seen."""

    follower: Follower
    patch: Json


@dataclass(frozen=True)
class DeleteJob:
    """Delete the FineTuneJob itself, after ttlSecondsAfterFinished."""


Action = CreateWorkload | DeleteChild | DeletePod | PatchChild | MoveFollower | DeleteJob


@dataclass(frozen=True)
class Event:
    """A Kubernetes Event to post on the job."""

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
    failure: str | None  # the reason of a failure that has just happened, for the metrics


def is_routine(before: JobStatus, decision: Decision) -> bool:
    """Whether the decision may rest on the cache, which lags. Any other is made again on objects read live."""
    after = decision.status
    if before.ledger is None:  # a new job has no objects that the cache could lack
        is_start = all(isinstance(action, CreateWorkload) for action in decision.actions)
        return is_start and after.phase not in (Phase.FAILED, Phase.PENDING)
    only_patches = all(
        isinstance(action, MoveFollower) or (isinstance(action, PatchChild) and action.is_routine)
        for action in decision.actions
    )
    return only_patches and _milestones(before) == _milestones(after)


def _milestones(status: JobStatus) -> object:
    """What changes only when a workload ends or starts, or an obstacle is named."""
    ledger = status.ledger
    assert ledger
    is_at_rest = status.phase in PHASES_OF_REST
    obstacle = status.message if status.phase == Phase.PENDING else None
    names = [each and each.name for each in (ledger.workload, ledger.standby)]
    return ledger.run_number, ledger.how, names, ledger.conclusion, is_at_rest, obstacle
