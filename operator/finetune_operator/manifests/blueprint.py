"""Everything that a workload's objects are made from."""

from dataclasses import dataclass, field
from functools import cached_property

from finetune_api import API_VERSION, KIND
from finetune_api.base import Json
from finetune_api.identity import evaluation_hash
from finetune_api.protocol import labels
from finetune_api.protocol.job_file import Holder
from finetune_api.spec import JobSpec
from finetune_api.status.job import JobStatus, Ledger, Workload
from finetune_api.status.plan import Plan
from finetune_operator.job import Job
from finetune_operator.planning.publishing import publishing_bytes
from finetune_operator.settings import Settings


@dataclass(frozen=True)
class Blueprint:
    """A workload with its job, its plan and the chart's settings: all that the manifest builders read."""

    job: Job
    workload: Workload
    run_name: str
    holder: Holder
    settings: Settings
    plan: Plan | None = None  # an attempt's
    deepspeed: Json | None = None
    ledger: Ledger = field(default_factory=lambda: Ledger(what="", how=""))  # unless given, that of a new run
    publishing_bytes: int = 0  # the memory that merging and exporting take
    evaluation_is_checked: bool = True
    near_devices: bool = False  # a CPU pod mounts a claim that will be tied to the node or zone where it runs
    needed_runs: list[str] | None = None

    @cached_property
    def spec(self) -> JobSpec:
        return self.job.spec.located(self.ledger.results)

    @property
    def labels(self) -> dict[str, str]:
        theirs = {key: value for key, value in self.job.labels.items() if key in self.settings.propagate_labels}
        return theirs | {
            labels.JOB: self.job.name,
            labels.ATTEMPT: str(self.holder.attempt if self.workload.traits.trains else 0),
            labels.ROLE: self.workload.role,
            labels.WORKLOAD: self.workload.name,
            "app.kubernetes.io/managed-by": "finetune-operator",
        }

    @property
    def selector(self) -> dict[str, str]:
        return {labels.WORKLOAD: self.workload.name}

    @property
    def metadata(self) -> Json:
        metadata: Json = {"name": self.workload.name, "namespace": self.job.namespace, "labels": self.labels}
        if self.job.uid:
            owner = {"apiVersion": API_VERSION, "kind": KIND, "name": self.job.name, "uid": self.job.uid}
            metadata["ownerReferences"] = [owner | {"controller": True}]
        return metadata

    @property
    def runner_metadata(self) -> Json:
        """What holds no device waits in no queue."""
        queue = self.spec.compute.queue if self.workload.holds_devices else None
        return self.metadata | {"labels": self.labels | ({labels.QUEUE: queue} if queue else {})}


def blueprint_of(
    job: Job,
    status: JobStatus,
    settings: Settings,
    *,
    deepspeed: Json | None,
    near_devices: bool,
    is_standby: bool = False,
    needed_runs: list[str] | None = None,
) -> Blueprint:
    """The blueprint of the workload that `status` names, or of its standby."""
    ledger, run = status.ledger, status.run
    assert ledger and run
    workload = ledger.standby if is_standby else ledger.workload
    assert workload
    if is_standby:  # its attempt may have begun before an upgrade
        workload.image = settings.image_for(job.spec, workload.role)
    return Blueprint(
        job=job,
        workload=workload,
        run_name=run.name,
        holder=Holder(owner=job.owner(ledger.run_number), attempt=run.attempt),
        settings=settings,
        plan=status.plan if workload.traits.on_devices else None,
        deepspeed=deepspeed,
        ledger=ledger,
        publishing_bytes=publishing_bytes(job.spec, status.facts) if workload.traits.follows_training else 0,
        evaluation_is_checked=ledger.evaluation == evaluation_hash(job.spec),
        near_devices=near_devices,
        needed_runs=needed_runs,
    )
