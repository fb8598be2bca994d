"""Keeps what torch has compiled in the run folder, so that a later attempt need not compile it again."""

import logging

import torch

from finetune_api.reasons import JobError, gist
from finetune_trainer.loop.context import Context

logger = logging.getLogger(__name__)

_FILE = "state/compiled.bin"  # torch keys each entry by its version, the card and the graph, so none can be stale


def load_compiled(context: Context) -> None:
    if context.plan.compile and context.group.leads_pod and (saved := context.folder.store.read(_FILE)):
        torch.compiler.load_cache_artifacts(saved)  # into a folder that the pod's ranks share
    if context.plan.compile:
        context.group.barrier()


def keep_compiled(context: Context) -> None:
    """A run goes on without it."""
    if context.plan.compile and context.group.leads and (compiled := torch.compiler.save_cache_artifacts()):
        try:
            context.folder.store.write(_FILE, compiled[0])
        except (OSError, JobError) as error:
            logger.warning(f"The next attempt will compile again, since {_FILE} was not saved: {gist(error)}")
