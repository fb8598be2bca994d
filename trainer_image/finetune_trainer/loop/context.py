"""What a rank's top-level steps know. They hand each part below them only what it needs."""

import logging
import os
from collections.abc import Callable
from functools import cached_property

from finetune_api.status.reports import Outcome
from finetune_trainer.data.micro_batches import MicroBatcher
from finetune_trainer.data.schedule import Schedule
from finetune_trainer.devices.device import open_device
from finetune_trainer.devices.group import Group, Rendezvous
from finetune_trainer.devices.transport import NcclLog, slow_network
from finetune_trainer.engines import engine_of
from finetune_trainer.loop.errors import StopRequested
from finetune_trainer.patches.lazy_imports import importing
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.progress import ProgressLog
from finetune_trainer.runtime.channel import AgentChannel

logger = logging.getLogger(__name__)


class Context:
    """One rank's job, run folder and device."""

    group: Group  # set once the ranks have met

    def __init__(self, channel: AgentChannel) -> None:
        self.channel, self.job = channel, channel.job()
        assert self.job.plan
        self.spec, self.plan = self.job.spec, self.job.plan
        with importing():
            self.device = open_device(self.spec, int(os.environ["LOCAL_RANK"]))
            self.engine = engine_of(self.plan.layout)
        channel.wait_for("files")
        self.folder = RunFolder(self.job)
        self.record, self.progress_log = self.folder.prepared_record(), ProgressLog(self.folder)
        self.spec = self.record.facts.applied_to(self.spec)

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
        plan, group, split = self.plan, self.group, self.plan.layout.sequence_parallel
        return MicroBatcher(group.rank // split, group.size // split, plan.micro_batch_size, not plan.padding_free)

    def stop_if_asked(self) -> None:
        (votes,) = self.group.gather_numbers(self.channel.should_stop())
        if any(votes):
            raise StopRequested


def run_with_context(
    channel: AgentChannel, work: Callable[[Context], Outcome], while_waiting: Callable[[Context], None] = lambda _: None
) -> Outcome:
    """Opens the device, meets the other ranks and works. `while_waiting` is done while other pods gather, if any."""
    process = f"rank-{os.environ['RANK']}"
    nccl_log = NcclLog(channel.folder / f"{process}.nccl", channel.log(process))
    try:
        rendezvous, context = Rendezvous(), Context(channel)
        if context.job.peers:
            while_waiting(context)
        channel.wait_for("peers")
        with channel.busy(process, "meeting"):
            rendezvous.wait_for_all(str(context.job.holder))
        with channel.busy(process, "connecting"):
            _connect(context, nccl_log)
        return work(context)
    except StopRequested:
        logger.info("Stopped, together with every other rank")
        return Outcome(kind="Stopped")
    except RuntimeError:
        for line in nccl_log.unseen_warnings():
            logger.warning(line)
        raise


def _connect(context: Context, nccl_log: NcclLog) -> None:
    channel, device, peers = context.channel, context.device, context.job.peers
    context.group = group = Group(device, context.engine.join)
    if group.size > 1:
        device.connect()
        channel.transport = device.transport([link for links in group.gather(nccl_log.links()) for link in links])
    if group.leads_pod and peers and (warning := slow_network(channel.transport, len(peers))):
        channel.warn(warning)
