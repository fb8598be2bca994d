"""Keeps what torch has compiled in the run folder, so that a later attempt need not compile it again."""

import logging

import torch

from finetune_api.reasons import JobError, gist
from finetune_trainer.devices.group import Group
from finetune_trainer.stores.base import Store

logger = logging.getLogger(__name__)

_FILE = "state/compiled.bin"  # torch keys each entry by its version, the card and the graph, so none can be stale


def load_compiler_cache(store: Store, group: Group) -> None:
    if group.leads_pod and (saved := store.read(_FILE)):
        torch.compiler.load_cache_artifacts(saved)  # into a folder that the pod's ranks share
    group.barrier()


def save_compiler_cache(store: Store) -> None:
    """A failure is only logged, since the run can go on without the cache."""
    if compiled := torch.compiler.save_cache_artifacts():
        try:
            store.write(_FILE, compiled[0])
        except (OSError, JobError) as error:
            logger.warning(f"The next attempt will compile again, since {_FILE} was not saved: {gist(error)}")
