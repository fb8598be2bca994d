"""A process on the host's processors."""

import resource
import sys

import torch

from finetune_api.status.facts import Facts
from finetune_trainer.devices.device import Device


class Cpu(Device):
    name, backend = "cpu", "gloo"

    def peak_memory_bytes(self) -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def peak_operations(self, facts: Facts) -> float | None:
        """This process's part of the rate that prepare's probe reached."""
        probed = facts.cpu_rates
        return probed.operations * int(torch.get_num_threads()) / probed.cores if probed else None


DEVICE = Cpu
