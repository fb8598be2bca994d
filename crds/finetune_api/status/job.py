"""A FineTuneJob's status."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from finetune_api.base import Count, Document
from finetune_api.catalog.traits import ROLES, BackendName, Role, RoleTraits
from finetune_api.status.facts import Facts
from finetune_api.status.plan import Hardware, Plan
from finetune_api.status.reports import CheckpointList, Failure, Progress, Result, Teaching, Transfer, Transforms
from finetune_api.status.serving import FollowerStatus, PublishedRun
from finetune_api.status.warnings import Warnings

_LONGEST_MESSAGE = 4096


class Phase(StrEnum):
    """Where a job is in its life, as status.phase shows it."""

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
    """One aspect of the phase, in the form that kubectl wait and GitOps tools read."""

    type: str
    """Ready, Reconciling and Stalled, as kstatus reads them; Complete, Failed and Suspended, as on a Job."""
    status: Literal["True", "False"]
    """Whether the condition holds."""
    reason: str
    """The job's status.reason, whether the condition holds or not."""
    message: str = ""
    """The job's status.message if the condition holds, and otherwise empty."""
    observed_generation: int
    """The generation of the spec that the condition describes."""
    last_transition_time: str
    """When the condition last changed between True and False."""


class Run(Document):
    """One training of one spec, in one run folder, over any number of attempts."""

    name: str
    """The run folder's name."""
    uri: str
    """The URI of the run folder, which holds the checkpoints, the metrics and the result."""
    image: str
    """The trainer image of the run's latest attempt. After an upgrade, the next attempt takes the new one."""
    tuning: Literal["lora", "full"]
    """Which weights train: a LoRA adapter, or all of the model's."""
    attempt: Count = 0
    """The number of attempts begun so far. An attempt is one start of the training pods."""
    failures: Count = 0
    """Crashes and stalls that count toward backoffLimit."""
    disruptions: Count = 0
    """Attempts ended by an eviction, a deleted pod or a lost node."""
    lost_steps: Count = 0
    """Steps that were made, and then made again from a checkpoint."""
    device_seconds: Count = 0
    """The seconds for which the run has held devices, multiplied by the number of devices."""
    queued_seconds: Count = 0
    """The seconds that attempts have waited in a Kueue queue, not counting a wait that is still going on."""
    transport: str | None = None
    """The network transport over which the last attempt's ranks reached each other."""
    transforms: Transforms | None = None
    """The optimizations of the model for speed or memory, and whether the last attempt applied each."""


class Display(Document):
    """Ready-made text, since a printer column can only show a field as it is."""

    progress: str
    """The PROGRESS column of kubectl get: the step, and any transfer or evaluation that is under way."""
    loss: str | None = None
    """The LOSS column of kubectl get: the recent training loss."""
    eta: str | None = None
    """The ETA column of kubectl get: the training time that is left."""
    score: str | None = None
    """The SCORE column of kubectl get: the evaluation's first metric."""


class Workload(Document):
    """One group of pods with its objects: a check, a prepare, an attempt, an attempt's standby, or a publish."""

    role: Role
    """What the workload's pods do: check the inputs, prepare, train, wait as a standby, or publish."""
    name: str
    """The name of the workload's Kubernetes objects."""
    size: Count
    """The number of pods in the workload."""
    image: str
    """The trainer image of the workload's pods."""
    backend: BackendName | None = None
    """For an attempt: the kind of object that runs its pods, from compute.backend."""
    publishing: str | None = None
    """The hash of the spec's publishing fields, as a prepare pod checks them or a publish pod applies them."""
    pod_uids: dict[str, str] = {}
    """The UID that each pod had when it was first seen, by the pod's name. Another UID means that it was replaced."""
    created_at: int
    """When the workload was asked for, in Unix time."""
    started: bool = False
    """Whether all of the workload's pods have run."""
    origin: str = ""
    """Which checkpoint the attempt resumed from, in the words of status.message."""
    partly_placed_since: int | None = None
    """The Unix time since which some of the workload's pods have a node and others have none."""
    placed_since: int | None = None
    """The Unix time since which all of the workload's pods have a node, while some have yet to run."""
    awaits_nodes: bool = False
    """Whether an autoscaler may be bringing nodes for the pods that have none."""
    queue_message: str | None = Field(default=None, alias="queueAccount")
    """What Kueue last said about why the workload waits."""
    queue_is_unavailable: bool = False
    """Whether the workload's Kueue queue cannot admit it at all, as when the queue does not exist."""
    claims_no_accelerator: bool = False
    """Whether podTemplate's resource claims are all for things other than accelerators, such as network cards."""
    takes_devices: bool = False
    """Whether prepare asks for the devices too, so that a new volume is made in their zone."""
    device_nodes: dict[str, list[str]] = {}
    """The zones and host names of the nodes that have the devices. Prepare runs there to bind a new volume."""
    unexplained_since: int | None = None
    """The Unix time at which a rank lost a peer for a cause that is not known yet."""
    has_stepped: bool = False
    """Whether the attempt has made a step beyond the checkpoint that it resumed from."""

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
    """A phase with its reason and its message, as the status shows them together."""

    phase: Phase
    """The value for status.phase."""
    reason: str
    """The value for status.reason."""
    message: Annotated[str, AfterValidator(_shortened)]
    """The value for status.message."""


class Standby(Document):
    """Idle pods beside a shrunken attempt, which show that there is room once they run."""

    name: str
    """The name of the standby's Kubernetes objects."""
    size: Count
    """The number of idle pods in the standby."""
    placed_since: int | None = None
    """The Unix time since which at least one standby pod has a node."""
    ready: Count = 0
    """The number of standby pods that run."""
    ready_since: int | None = None
    """The Unix time at which the number of running standby pods last changed."""


class Sizing(Document):
    """What a job with compute.minNodes remembers in order to shrink and grow."""

    nodes: Count | None = None
    """The number of pods for the next attempt, while that is less than compute.nodes."""
    standby: Standby | None = None
    """Idle pods that wait for nodes beside an attempt that lacks some. When they run, the job can grow."""
    standbys: Count = 0
    """The number of standbys that have been asked for."""
    grown_at: int | None = None
    """The Unix time at which the job last grew, unless it has shrunk since."""
    short_growths: Count = 0
    """How many times in a row the job had to shrink soon after it grew."""
    grow_after: int | None = None
    """The Unix time before which the job does not try to grow again."""


class RetryState(Document):
    """What a run's earlier attempts have shown. The operator keeps it in the ledger, and `finetune run` in memory."""

    hardware: Hardware | None = None
    """What is known of the job's devices and nodes."""
    leaner_than: Count | None = None
    """The bytes on each device that the next plan must stay under, because a device ran out of memory."""
    row_limit: Count | None = None
    """The tokens of the longest row that the devices hold, if prepare is to drop a few longer ones."""
    alias_moves: Count = 0
    """Times that output.alias moved to a run which this one had not been compared with."""
    input_changes: Count = 0
    """Times that an attempt found its inputs replaced, and went back to prepare."""
    pod_ooms: Count = 0
    """Times that a training pod ran out of memory."""


class InputCheck(Document):
    """A scheduled job's look at its inputs, which tells it the run for them."""

    takes_newest: bool = False
    """Whether the job is new, and so goes on from its newest run even if the inputs have changed since."""
    earlier: PhaseMessage | None = None
    """How the current run has ended, which stands again if its inputs are unchanged."""
    due_at: int | None = None
    """The Unix time of the schedule that the check is made for."""


class Ledger(RetryState):
    """The operator's own records of a run, kept in the status so that it can restart at any moment."""

    what: str
    """The hash of the fields that say what is trained. When it changes, a new run begins."""
    how: str
    """The hash of the fields that say how the job runs. When it changes, the run restarts from its checkpoint."""
    changed_defaults: dict[str, bool] = {}
    """For each field whose default a release has changed, whether the spec sets it. The hashes cannot tell that."""
    run_number: Count = 1
    """The number of runs that this FineTuneJob has begun."""
    scheduled_until: int | None = None
    """The Unix time up to which the times of spec.schedule have been served."""
    check: InputCheck | None = None
    """The check of a scheduled job's inputs, from when it is due until it has an answer."""
    checks: Count = 0
    """Times that the inputs were checked for this run."""
    prepares: Count = 0
    """Times that prepare was started for this run."""
    publishes: Count = 0
    """Times that publish was started for this run."""
    publish_failures: Count = 0
    """The failures of publish pods, or of one check's. They count toward backoffLimit apart from those of training."""
    trained: Literal["Completed", "Adopted"] | None = None
    """Set once the run has its weights: Completed if it trained them, and Adopted if its folder had them already."""
    trained_earlier: Literal["Completed", "Adopted"] | None = None
    """The value of `trained` while a finished run goes through prepare and an attempt again, to be evaluated."""
    evaluation: str | None = None
    """The hash of spec.evaluation as prepare last checked it."""
    published: str | None = None
    """The hash of the spec's publishing fields as they were last published."""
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
    """The pods that the job may have now. The operator removes all others."""
    sizing: Sizing | None = None
    """How a job with compute.minNodes has shrunk and grown."""
    conclusion: PhaseMessage | None = Field(default=None, alias="verdict")
    """How the job has ended. The status shows it once the pods are gone."""
    spec_unreadable: bool = False
    """Whether the job failed because its spec could not be read."""
    interruption: PhaseMessage | None = None
    """Why the last workload ended, shown until the next one starts."""
    retry_at: int | None = None
    """The Unix time before which the next workload does not start."""
    waiting_since: int | None = None
    """The Unix time from which startDeadlineSeconds is counted."""
    queued_since: int | None = None
    """The Unix time since which the workload waits in its Kueue queue."""
    held_since: int | None = None
    """The Unix time up to which the devices that are held have been counted in deviceSeconds and runSeconds."""
    held_devices: Count = 0
    """The number of devices that the run's pods hold now."""
    run_seconds: Count = 0
    """The seconds for which the run has held devices, as counted toward maxRunSeconds."""
    disruptions_without_progress: Count = Field(default=0, alias="fruitlessDisruptions")
    """Disruptions in a row with no new checkpoint."""
    checkpoint_at_disruption: Count = 0
    """The progress at the last disruption: the newest checkpoint's step plus the evaluation's answers."""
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
    """All that the operator says of a job, and all that it remembers of it."""

    observed_generation: int = -1
    """The generation of the spec that this status describes."""
    phase: Phase | None = None
    """Where the job is in its life. Succeeded and Failed are final until the spec is edited."""
    reason: str | None = None
    """Why the job is in its phase, in one word. The manual's Troubleshooting page explains each."""
    message: str | None = None
    """What happened, and what to do about it."""
    conditions: list[Condition] = []
    """The phase as Kubernetes conditions, for kubectl wait and GitOps tools."""
    warnings: Warnings | None = None
    """Problems that you should know of, though the job goes on."""
    run: Run | None = None
    """The current run: its folder, and counts of its attempts and failures."""
    facts: Facts | None = None
    """What the prepare step, which runs before training, found out about the model and the rows."""
    plan: Plan | None = None
    """How the run is spread over its hardware."""
    progress: Progress | None = None
    """How far training is."""
    transfer: Transfer | None = None
    """The download or upload that the first pod is busy with."""
    teacher: Teaching | None = None
    """How far dataset.teacher has got with the run's answers, and the tokens that they have cost."""
    checkpoints: CheckpointList | None = None
    """The run's newest checkpoint, and its best."""
    last_failure: Failure | None = None
    """The last failure, even if it was retried."""
    result: Result | None = None
    """The finished run's model, losses and scores."""
    published: PublishedRun | None = None
    """The run that this job has published last, which its followers serve. It stays while later runs fail."""
    followers: list[FollowerStatus] | None = None
    """The servers that follow this job by the label finetune.dev/follows; at most 32 are listed."""
    next_run_time: str | None = None
    """The next time of spec.schedule. It is in the past while a run or a suspension holds that time up."""
    start_time: str | None = None
    """When the run began."""
    completion_time: str | None = None
    """When the job succeeded or failed."""
    display: Display | None = None
    """The text of the columns that kubectl get shows."""
    ledger: Ledger | None = None
    """The operator's own records, kept here so that it can restart at any moment. They may change in any release."""
