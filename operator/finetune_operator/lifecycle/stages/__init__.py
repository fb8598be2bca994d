"""A job's stages, in order: check (with a schedule), prepare, train, publish, finish.

`Draft.stage` tells which one it is in. An edit, an upgrade or a failure may send it back to prepare. These modules
may import `scheduling` and `inputs`.
"""

from typing import Protocol

from finetune_api.catalog.traits import Role
from finetune_api.status.job import PhaseMessage, Workload
from finetune_api.status.reports import Outcome
from finetune_operator.lifecycle.draft import Draft, JobStage
from finetune_operator.lifecycle.stages import check, prepare, publish, train


class WorkingStage(Protocol):
    """What the module of a stage offers if that stage runs pods."""

    def begin(self, draft: Draft) -> tuple[int, int]:
        """Counts a new workload, and returns its number and its number of pods. Raises JobError if it cannot start."""

    def describe(self, draft: Draft, workload: Workload) -> PhaseMessage:
        """What the status says while nothing holds the workload up."""

    def complete(self, draft: Draft, workload: Workload, outcome: Outcome) -> None:
        """Takes the outcome of a workload that has done its work."""


STAGES: dict[Role, WorkingStage] = {
    JobStage.CHECK: check,
    JobStage.PREPARE: prepare,
    JobStage.TRAIN: train,
    JobStage.PUBLISH: publish,
}
