"""A rank opens its device and meets the others."""

import logging
import os
from collections.abc import Callable

from finetune_api.status.reports import Outcome
from finetune_trainer.devices.device import Device, open_device
from finetune_trainer.devices.group import Group, Rendezvous
from finetune_trainer.devices.transport import NcclLog, slow_network
from finetune_trainer.engines import engine_of
from finetune_trainer.loop.context import Context, LocalContext
from finetune_trainer.patches.lazy_imports import importing
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.journal import Journal
from finetune_trainer.runtime.channel import AgentChannel

logger = logging.getLogger(__name__)


def run_with_context(
    channel: AgentChannel,
    work: Callable[[Context], Outcome],
    while_waiting: Callable[[LocalContext], None] = lambda _: None,
) -> Outcome:
    """`while_waiting` is done while the other pods gather, if there are any."""
    process = f"rank-{os.environ['RANK']}"
    nccl_log = NcclLog(channel.folder / f"{process}.nccl", channel.log(process))
    try:
        rendezvous = Rendezvous()
        rank = _open_locally(channel)
        if rank.job.peers:
            while_waiting(rank)
        channel.wait_for("peers")
        with channel.busy(process, "meeting"):
            rendezvous.wait_for_all(str(rank.job.holder))
        with channel.busy(process, "connecting"):
            context = _connect(rank, nccl_log)
        return work(context)
    except RuntimeError:
        for line in nccl_log.unseen_warnings():
            logger.warning(line)
        raise


def _open_locally(channel: AgentChannel) -> LocalContext:
    job = channel.job()
    assert job.plan
    with importing():
        device, engine = open_device(job.spec, int(os.environ["LOCAL_RANK"])), engine_of(job.plan.layout)
    channel.wait_for("files")
    folder = RunFolder(job)
    return LocalContext(job, job.plan, folder.prepared_record(), folder, Journal(folder), channel, device, engine)


def _connect(rank: LocalContext, nccl_log: NcclLog) -> Context:
    channel, peers, group = rank.channel, rank.job.peers, Group(rank.device, rank.engine.join)
    if group.size > 1:
        channel.transport = _transport(rank.device, group, nccl_log)
    if group.leads_pod and peers and (warning := slow_network(channel.transport, len(peers))):
        channel.warn(warning)
    return Context(**vars(rank), group=group)


def _transport(device: Device, group: Group, nccl_log: NcclLog) -> str:
    device.connect()
    links = [link for of_a_rank in group.gather(nccl_log.links()) for link in of_a_rank]
    return device.transport(links)
