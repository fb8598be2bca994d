"""A decision while it is worked out, and the stage that its job is in."""

from dataclasses import dataclass, field
from enum import StrEnum

from finetune_api.reasons import Reason
from finetune_api.spec import JobSpec
from finetune_api.status.job import JobStatus, Ledger, Phase, PhaseMessage, Run
from finetune_api.status.warnings import JobWarning, WarningReason, one_for_each_reason
from finetune_operator.job import Job
from finetune_operator.lifecycle.decision import Action, Event
from finetune_operator.lifecycle.observation import Observation
from finetune_operator.settings import Settings

_NO_FAULT = (Reason.SPEC_CHANGED, Reason.REPLANNED, Reason.RESIZED, Reason.ALIAS_MOVED, Reason.SCHEDULED)


class JobStage(StrEnum):
    """What a job must do next, whether it waits, runs or is suspended. All but the last name their pods' role."""

    CHECK = "check"
    PREPARE = "prepare"
    TRAIN = "train"
    PUBLISH = "publish"
    FINISHED = "finished"


def stage_of(status: JobStatus) -> JobStage:
    """The stage follows from what the job has gained, so a job is sent back by taking that away."""
    if status.ledger and status.ledger.conclusion:
        return JobStage.FINISHED
    if status.ledger and status.ledger.check:
        return JobStage.CHECK
    if status.ledger and status.ledger.trained:
        return JobStage.PUBLISH
    return JobStage.TRAIN if status.facts else JobStage.PREPARE


@dataclass
class Draft:
    """What is seen, and the status, actions and Events so far. Each step of `decide` changes it in turn."""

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

    @property
    def stage(self) -> JobStage:
        return stage_of(self.status)

    def interrupt(self, reason: str, message: str) -> None:
        """Ends the workload; another will follow."""
        phase = Phase.PUBLISHING if self.stage is JobStage.PUBLISH else Phase.RESTARTING
        self.ledger.workload = None
        self.ledger.interruption = PhaseMessage(phase=phase, reason=reason, message=message)
        self.events.append(Event(reason not in _NO_FAULT, reason, message))

    def conclude(self, phase: Phase, reason: str, message: str) -> None:
        """Ends the workload; none will follow."""
        ledger = self.ledger
        if phase == Phase.FAILED and ledger.has_trained_weights and reason != Reason.GATE_FAILED and not ledger.check:
            message += " The trained weights are safe. An edit of the job publishes them again, without training."
        if phase == Phase.FAILED and not (ledger.conclusion and ledger.conclusion.reason == reason):
            self.failure = reason
        ledger.workload = ledger.interruption = ledger.retry_at = ledger.waiting_since = None
        ledger.conclusion = PhaseMessage(phase=phase, reason=reason, message=message)

    def add_warnings(self, reported: list[JobWarning]) -> None:
        self.replace_warnings([*(self.status.warnings or []), *reported])

    def drop_warnings(self, *reasons: WarningReason) -> None:
        self.replace_warnings([each for each in self.status.warnings or [] if each.reason not in reasons])

    def replace_warnings(self, reported: list[JobWarning]) -> None:
        """Also posts each new one as an Event."""
        known = {each.reason: each for each in self.status.warnings or []}
        warnings = [_uncut(each, known.get(each.reason)) for each in one_for_each_reason(reported)]
        self.events += [Event(True, each.reason, each.message) for each in warnings if each.reason not in known]
        self.status.warnings = warnings or None


def _uncut(new: JobWarning, known: JobWarning | None) -> JobWarning:
    """A termination message may repeat only the beginning of what the agent has told in full."""
    is_cut = new.message.endswith("...")
    return known if known and is_cut and known.message.startswith(new.message.removesuffix("...")) else new
