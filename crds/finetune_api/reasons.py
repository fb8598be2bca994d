"""The words of status.reason, and JobError. docs/reference/troubleshooting.md gives each word's cure."""

import difflib
from collections.abc import Iterable
from enum import StrEnum


class Reason(StrEnum):
    """Why a job is in its phase, in one word."""

    # The ordinary way of a job
    CHECKING_INPUTS = "CheckingInputs"
    SCHEDULED = "Scheduled"
    PREPARING = "Preparing"
    QUEUED = "Queued"
    STARTING = "Starting"
    TRAINING = "Training"
    EVALUATING = "Evaluating"
    PUBLISHING = "Publishing"
    STOPPING = "Stopping"
    SUSPENDED = "Suspended"
    SPEC_CHANGED = "SpecChanged"
    REPLANNED = "Replanned"
    RESIZED = "Resized"
    COMPLETED = "Completed"
    ADOPTED = "Adopted"

    # Of Events alone
    INPUTS_UNCHANGED = "InputsUnchanged"
    FOLLOWER_MOVED = "FollowerMoved"
    FOLLOWER_STUCK = "FollowerStuck"

    # Obstacles: the job goes on by itself once they are gone
    WAITING_FOR_JOB = "WaitingForJob"
    CLAIM_MISSING = "ClaimMissing"
    CLAIM_UNBOUND = "ClaimUnbound"
    CLAIM_NOT_SHARED = "ClaimNotShared"
    CONFIG_MAP_MISSING = "ConfigMapMissing"
    SECRET_MISSING = "SecretMissing"
    SERVICE_ACCOUNT_MISSING = "ServiceAccountMissing"
    BACKEND_UNAVAILABLE = "BackendUnavailable"
    QUEUE_UNAVAILABLE = "QueueUnavailable"
    QUOTA_EXCEEDED = "QuotaExceeded"
    CREATION_REFUSED = "CreationRefused"
    IMAGE_PULL_FAILED = "ImagePullFailed"
    MOUNT_FAILED = "MountFailed"
    CONTAINER_NOT_STARTING = "ContainerNotStarting"
    UNSCHEDULABLE = "Unschedulable"
    CHECKPOINT_LAYOUT_CHANGED = "CheckpointLayoutChanged"
    TRAINER_MISMATCH = "TrainerMismatch"

    # Retried for free
    DISRUPTED = "Disrupted"
    INPUTS_CHANGED = "InputsChanged"
    ALIAS_MOVED = "AliasMoved"
    PARTLY_SCHEDULED = "PartlyScheduled"
    DEVICE_OUT_OF_MEMORY = "DeviceOutOfMemory"
    POD_OUT_OF_MEMORY = "PodOutOfMemory"

    # Retried up to backoffLimit
    CRASHED = "Crashed"
    STALLED = "Stalled"
    START_TIMED_OUT = "StartTimedOut"
    PEER_LOST = "PeerLost"
    PEER_UNREACHABLE = "PeerUnreachable"
    DEVICE_ERROR = "DeviceError"
    DEVICE_UNAVAILABLE = "DeviceUnavailable"
    COMMUNICATION_ERROR = "CommunicationError"
    HUB_UNAVAILABLE = "HubUnavailable"
    STORE_UNAVAILABLE = "StoreUnavailable"
    PUBLISH_FAILED = "PublishFailed"
    SCORER_FAILED = "ScorerFailed"
    TEACHER_UNAVAILABLE = "TeacherUnavailable"
    RUN_FOLDER_DAMAGED = "RunFolderDamaged"
    NO_PROGRESS = "NoProgress"

    # Failed at once
    INVALID_SPEC = "InvalidSpec"
    ACCESS_DENIED = "AccessDenied"
    MODEL_NOT_FOUND = "ModelNotFound"
    INVALID_MODEL = "InvalidModel"
    DATASET_NOT_FOUND = "DatasetNotFound"
    INVALID_DATASET = "InvalidDataset"
    INVALID_REWARD = "InvalidReward"
    INVALID_SCORER = "InvalidScorer"
    INVALID_TEACHER = "InvalidTeacher"
    OUTPUT_NOT_WRITABLE = "OutputNotWritable"
    OUTPUT_CONFLICT = "OutputConflict"
    DISK_FULL = "DiskFull"
    DIVERGED = "Diverged"
    GATE_FAILED = "GateFailed"
    DOES_NOT_FIT = "DoesNotFit"
    POD_MEMORY_TOO_SMALL = "PodMemoryTooSmall"
    DEADLINE_EXCEEDED = "DeadlineExceeded"
    START_DEADLINE_EXCEEDED = "StartDeadlineExceeded"


NOT_WORTH_RETRYING = frozenset(
    {
        Reason.INVALID_SPEC,
        Reason.ACCESS_DENIED,
        Reason.MODEL_NOT_FOUND,
        Reason.INVALID_MODEL,
        Reason.DATASET_NOT_FOUND,
        Reason.INVALID_DATASET,
        Reason.INVALID_REWARD,
        Reason.INVALID_SCORER,
        Reason.INVALID_TEACHER,
        Reason.OUTPUT_NOT_WRITABLE,
        Reason.OUTPUT_CONFLICT,
        Reason.DISK_FULL,
        Reason.DIVERGED,
        Reason.DOES_NOT_FIT,
        Reason.POD_MEMORY_TOO_SMALL,
    }
)


class JobError(Exception):
    """A fault with a known cause. The message names the field, the value and the cure."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message


def gist(error: object, characters: int = 400) -> str:
    """Another library's words on one line, cut between words, so that no secret is halved before it is blanked out."""
    words = " ".join(str(error).split())
    return words if len(words) <= characters else words[:characters].rpartition(" ")[0] + " ..."


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or nothing."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]}?" if close else ""
