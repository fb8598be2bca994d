"""What a rank's top-level steps know. They hand each part below them only what it needs."""

from dataclasses import dataclass
from functools import cached_property

from finetune_api.protocol.job_file import JobFile
from finetune_api.spec import JobSpec
from finetune_api.status.plan import Plan
from finetune_trainer.data.micro_batches import MicroBatcher
from finetune_trainer.data.schedule import Schedule
from finetune_trainer.devices.device import Device
from finetune_trainer.devices.group import Group
from finetune_trainer.engines import Engine
from finetune_trainer.loop.errors import StopRequested
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.journal import Journal
from finetune_trainer.run.records import RunRecord
from finetune_trainer.runtime.channel import AgentChannel


@dataclass(frozen=True)
class LocalContext:
    """A rank on its own, before it has met the others."""

    job: JobFile
    plan: Plan
    record: RunRecord
    folder: RunFolder
    journal: Journal
    channel: AgentChannel
    device: Device
    engine: Engine

    @property
    def spec(self) -> JobSpec:
        return self.job.spec


@dataclass(frozen=True)
class Context(LocalContext):
    """A rank that has met the others."""

    group: Group

    @property
    def total_steps(self) -> int:
        return self.record.facts.total_steps

    @cached_property
    def schedule(self) -> Schedule:
        rows_per_step = self.record.facts.global_batch_size // self.spec.samples_per_row
        return Schedule.of(self.record.parts, rows_per_step, self.spec.training.seed)

    @property
    def batcher(self) -> MicroBatcher:
        """Neighbouring ranks that split rows between them take the same rows."""
        plan, split = self.plan, self.plan.layout.sequence_parallel
        return MicroBatcher(
            self.group.rank // split, self.group.size // split, plan.micro_batch_size, not plan.padding_free
        )

    def stop_if_asked(self) -> None:
        (votes,) = self.group.gather_numbers(self.channel.should_stop())
        if any(votes):
            raise StopRequested
