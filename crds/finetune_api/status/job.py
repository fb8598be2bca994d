"""A FineTuneJob's status."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from finetune_api.base import Count, Document
from finetune_api.catalog.traits import ROLES, BackendName, Role, RoleTraits
from finetune_api.status.facts import Facts
from finetune_api.status.plan import Hardware, Plan
from finetune_api.status.reports import CheckpointList, Failure, Progress, Result, Transfer, Transforms
from finetune_api.status.warnings import Warnings

_LONGEST_MESSAGE = 4096


class Phase(StrEnum):
    PENDING = "Pending"
    PREPARING = "Preparing"
    QUEUED = "Queued"
    STARTING = "Starting"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    PUBLISHING = "Publishing"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


FINAL_PHASES = (Phase.SUCCEEDED, Phase.FAILED)
PHASES_OF_REST = (*FINAL_PHASES, Phase.SUSPENDED)  # no pod is left


class Condition(Document):
    type: str
    """Ready, Reconciling and Stalled, as kstatus reads them; Complete, Failed and Suspended, as on a Job."""
    status: Literal["True", "False"]
    """Whether it holds."""
    reason: str
    """status.reason."""
    message: str = ""
    """status.message, where the condition holds."""
    observed_generation: int
    """The generation of the spec that it describes."""
    last_transition_time: str
    """When its status last changed."""


class Run(Document):
    name: str
    """The run folder's name."""
    uri: str
    """The run folder."""
    image: str
    """The trainer image of the run's latest attempt. After an upgrade, the next attempt takes the new one."""
    tuning: Literal["lora", "full"]
    """Which weights train."""
    attempt: Count = 0
    """Attempts begun."""
    failures: Count = 0
    """Crashes and stalls that count toward backoffLimit."""
    disruptions: Count = 0
    """Attempts ended by an eviction, a deleted pod or a lost node."""
    lost_steps: Count = 0
    """Steps that were made, and then made again from a checkpoint."""
    device_seconds: Count = 0
    """Time holding devices, times their number."""
    queued_seconds: Count = 0
    """Time that attempts have waited in a queue, without a wait that is still going on."""
    transport: str | None = None
    """How the ranks of the last attempt reached each other."""
    transforms: Transforms | None = None
    """What the last attempt changed in the model for speed or memory, and what it left out."""


class Display(Document):
    progress: str
    """The PROGRESS column."""
    loss: str | None = None
    """The LOSS column."""
    eta: str | None = None
    """The ETA column."""
    score: str | None = None
    """The SCORE column."""


class Workload(Document):
    role: Role
    """Prepare, an attempt, its standby, or publish."""
    name: str
    """The name of its objects."""
    size: Count
    """Its number of pods."""
    image: str
    """Its pods' image."""
    backend: BackendName | None = None
    """An attempt's compute.backend."""
    publishing: str | None = None
    """The hash of the publishing that a prepare pod checks, or that a publish pod does."""
    pod_uids: dict[str, str] = {}
    """The UID under which each pod was first seen."""
    created_at: int
    """When it was asked for, in Unix time, like the other times here."""
    started: bool = False
    """Whether all its pods have run."""
    origin: str = ""
    """Which checkpoint it resumed from, in the words of status.message."""
    partly_placed_since: int | None = None
    """Since when some pods have a node and others none."""
    placed_since: int | None = None
    """Since when all its pods have a node, while some have yet to run."""
    awaits_nodes: bool = False
    """Whether an autoscaler may be bringing nodes for its other pods."""
    queue_message: str | None = Field(default=None, alias="queueAccount")
    """What Kueue last said of its wait."""
    queue_is_unavailable: bool = False
    """Whether that was that its queue cannot admit it at all."""
    claims_no_accelerator: bool = False
    """Whether podTemplate's resource claims are all for other things, such as network cards."""
    takes_devices: bool = False
    """Whether prepare asks for the devices, so that a claim is bound where they are."""
    device_nodes: dict[str, list[str]] = {}
    """For such a claim: the zones and host names of the nodes that have the devices."""
    unexplained_since: int | None = None
    """Since when a rank has lost a peer for no known cause."""
    has_stepped: bool = False
    """Whether it has made a step of its own."""

    @property
    def traits(self) -> RoleTraits:
        return ROLES[self.role]

    @property
    def holds_devices(self) -> bool:
        return self.traits.on_devices or self.takes_devices


def _shortened(message: str) -> str:
    """A message may quote the user's text, and must not make the status too large to store."""
    if len(message) <= _LONGEST_MESSAGE:
        return message
    return f"{message[: _LONGEST_MESSAGE - 1005]} ... {message[-1000:]}"


class PhaseMessage(Document):
    phase: Phase
    """The phase to show."""
    reason: str
    """The reason to show."""
    message: Annotated[str, AfterValidator(_shortened)]
    """The message to show."""


class Standby(Document):
    name: str
    """The name of its objects."""
    size: Count
    """Its number of pods."""
    placed_since: int | None = None
    """Since when one of them has a node."""
    ready: Count = 0
    """Those that run."""
    ready_since: int | None = None
    """Since when exactly that many run."""


class Sizing(Document):
    nodes: Count | None = None
    """The pods of the next attempt, while they are fewer than compute.nodes."""
    standby: Standby | None = None
    """The idle pods that wait for room beside an attempt that lacks some."""
    standbys: Count = 0
    """Times that those were asked for."""
    grown_at: int | None = None
    """When the job last grew, unless it has shrunk since."""
    short_growths: Count = 0
    """Times in a row that it had to shrink soon after it grew."""
    grow_after: int | None = None
    """The end of the pause before it looks for room again."""


class RetryState(Document):
    """What a run's earlier attempts have shown. The operator keeps it in the ledger, and `finetune run` in memory."""

    hardware: Hardware | None = None
    """What is known of the job's devices and nodes."""
    leaner_than: Count | None = None
    """The estimate that the next plan must stay under, since a device ran out of memory."""
    row_limit: Count | None = None
    """The tokens of the longest row that the devices hold, if prepare is to drop a few longer ones."""
    alias_moves: Count = 0
    """Times that the alias moved to a run which this one had not been compared with."""
    input_changes: Count = 0
    """Times that an attempt found its inputs replaced, and went back to prepare."""
    pod_ooms: Count = 0
    """Times that a training pod ran out of memory."""


class Ledger(RetryState):
    what: str
    """The hash of what is trained."""
    how: str
    """The hash of how it runs."""
    changed_defaults: dict[str, bool] = {}
    """Whether each field whose default has changed is set: `what` does not tell a former default from none."""
    run_number: Count = 1
    """Runs that this object has begun."""
    prepares: Count = 0
    """Times that prepare was started for this run."""
    publishes: Count = 0
    """Times that publish was started for this run."""
    publish_failures: Count = 0
    """Its failures, which have a backoffLimit of their own."""
    trained: Literal["Completed", "Adopted"] | None = None
    """How the run came by its result, once it has one."""
    trained_earlier: Literal["Completed", "Adopted"] | None = None
    """The same, while a finished run goes through prepare and an attempt in order to be evaluated."""
    evaluation: str | None = None
    """The hash of the evaluation that prepare last checked."""
    published: str | None = None
    """The hash of what was last published."""
    remarks: dict[str, str] = {}
    """Sentences for the final message, by topic."""
    results: dict[str, str] = {}
    """What each job:// URI stands for in this run."""
    prepared_for: str | None = None
    """The hash of the operator's release and spec.image, as they were when prepare last started."""
    refused_image: str | None = None
    """A trainer image that proved to be of another release than the operator. No further pod is given it."""
    cpu_image: str | None = None
    """The operator's trainer image for pods with no device, with which the finetune command reads the run folder."""
    workload: Workload | None = None
    """The one workload that may run."""
    sizing: Sizing | None = None
    """How a job with compute.minNodes has shrunk and grown."""
    conclusion: PhaseMessage | None = Field(default=None, alias="verdict")
    """The final phase, which is shown once the pods are gone."""
    spec_unreadable: bool = False
    """Whether the verdict is about a spec that could not be read."""
    interruption: PhaseMessage | None = None
    """Why the last workload ended, shown until the next one starts."""
    retry_at: int | None = None
    """The end of the back-off."""
    waiting_since: int | None = None
    """Since when startDeadlineSeconds counts."""
    queued_since: int | None = None
    """Since when the workload waits in its queue."""
    held_since: int | None = None
    """Since when devices are held and not yet counted."""
    held_devices: Count = 0
    """How many are held."""
    run_seconds: Count = 0
    """The time counted toward maxRunSeconds."""
    disruptions_without_progress: Count = Field(default=0, alias="fruitlessDisruptions")
    """Disruptions in a row with no new checkpoint."""
    checkpoint_at_disruption: Count = 0
    """The newest checkpoint's step at the last disruption, plus the evaluation's answers."""
    was_partly_placed: bool = False
    """Whether the last attempt was ended because only some of its pods found a node."""
    lacked_disk: bool = False
    """Whether a node has run short of disk, after which the pods request theirs."""
    prepare_ooms: Count = 0
    """Times that the prepare or the publish pod ran out of memory."""

    @property
    def has_trained_weights(self) -> bool:
        return bool(self.trained or self.trained_earlier)

    @property
    def standby(self) -> Workload | None:
        """As a workload, beside the attempt that it belongs to."""
        attempt, standby = self.workload, self.sizing and self.sizing.standby
        if not (attempt and standby):
            return None
        return attempt.model_copy(update={"role": "standby", "name": standby.name, "size": standby.size})


class JobStatus(Document):
    observed_generation: int = -1
    """The generation of the spec that this status describes."""
    phase: Phase | None = None
    """Where the job stands."""
    reason: str | None = None
    """One word from the documented list."""
    message: str | None = None
    """What happened, and what to do about it."""
    conditions: list[Condition] = []
    """The phase, for kubectl wait and GitOps tools."""
    warnings: Warnings | None = None
    """What you should know, though the job goes on."""
    run: Run | None = None
    """The current run."""
    facts: Facts | None = None
    """What prepare found out about the model and the rows."""
    plan: Plan | None = None
    """How the run is spread over its hardware."""
    progress: Progress | None = None
    """How far training is."""
    transfer: Transfer | None = None
    """The download or upload that the first pod is busy with."""
    checkpoints: CheckpointList | None = None
    """The checkpoints that matter."""
    last_failure: Failure | None = None
    """The last failure, even if it was retried."""
    result: Result | None = None
    """What the run delivered."""
    start_time: str | None = None
    """When the run began."""
    completion_time: str | None = None
    """When it succeeded or failed."""
    display: Display | None = None
    """Columns for kubectl get."""
    ledger: Ledger | None = None
    """The operator's own records, kept here so that it can restart at any moment. No part of the API."""
