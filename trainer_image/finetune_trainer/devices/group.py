"""All the ranks of an attempt."""

import copy
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as distributed

from finetune_trainer.devices.device import Device
from finetune_trainer.patches.torch import set_default_group_timeout

T = TypeVar("T")
DISTRIBUTED_TIMEOUT = timedelta(days=1)  # the agent's stall clock decides, since it can tell slow from stuck


class Rendezvous:
    """Where the ranks wait for each other: the first rank's key store, which torch.distributed goes on to use."""

    def __init__(self) -> None:
        # Opened early, since a rank that finds it closed waits longer and longer between its calls.
        self._hosted = self._open(hosts=True) if os.environ["RANK"] == "0" else None

    def wait_for_all(self, attempt: str) -> None:
        """Waits under the attempt's own keys, since with hostNetwork another program's store may hold the port."""
        store = distributed.PrefixStore(attempt, self._hosted or self._open(hosts=False))
        if store.add("arrived", 1) == int(os.environ["WORLD_SIZE"]):
            store.set("all", "")
        store.wait(["all"], DISTRIBUTED_TIMEOUT)

    def _open(self, *, hosts: bool) -> distributed.TCPStore:
        address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        return distributed.TCPStore(address, port, is_master=hosts, timeout=DISTRIBUTED_TIMEOUT, multi_tenant=True)


class Group:
    """The ranks of an attempt, which exchange small values over the host and not the devices."""

    def __init__(self, device: Device, join: Callable[[str, timedelta], None]) -> None:
        """`join` is the engine's way to start torch.distributed."""
        set_default_group_timeout(DISTRIBUTED_TIMEOUT)
        join(device.backend, DISTRIBUTED_TIMEOUT)
        # gloo works beside any device, and takes none of its memory.
        self._host = distributed.new_group(backend="gloo", timeout=DISTRIBUTED_TIMEOUT)
        self.rank: int = distributed.get_rank()
        self.size: int = distributed.get_world_size()
        self.leads = self.rank == 0
        self.leads_pod = os.environ["LOCAL_RANK"] == "0"

    def for_another_thread(self) -> "Group":
        """The same ranks over connections of their own, since two threads' exchanges come in no fixed order."""
        other = copy.copy(self)
        other._host = distributed.new_group(backend="gloo", timeout=DISTRIBUTED_TIMEOUT)  # noqa: SLF001
        return other

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value, group=self._host)
        return values

    def gather_numbers(self, *numbers: float) -> list[tuple[float, ...]]:
        """For each number, every rank's value of it."""
        ours = torch.tensor(numbers, dtype=torch.float64)
        everyone = [torch.empty_like(ours) for _ in range(self.size)]
        distributed.all_gather(everyone, ours, group=self._host)
        return list(zip(*(each.tolist() for each in everyone), strict=True))

    def from_leader(self, work: Callable[[], T]) -> T:
        """Rank 0 does the work; the others wait for it, and get its result."""
        box: list[Any] = [work() if self.leads else None]
        distributed.broadcast_object_list(box, src=0, group=self._host)
        result: T = box[0]
        return result

    def barrier(self) -> None:
        distributed.barrier(group=self._host)
