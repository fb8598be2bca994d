"""Measures this pod's smallest device, for a plan that was made without knowing it."""

from finetune_api.status.reports import Outcome
from finetune_trainer.process.child import run_as_child
from finetune_trainer.runtime.channel import AgentChannel


def measure(channel: AgentChannel) -> Outcome:
    from finetune_trainer.devices.device import open_device

    spec = channel.job().spec
    sizes = [open_device(spec, index).memory_bytes() for index in range(spec.compute.devices_per_node)]
    return Outcome(kind="Measured", device_bytes=min(sizes))


if __name__ == "__main__":
    run_as_child("measure", measure)
