"""Looks at the devices of this pod or machine."""

from finetune_api.status.reports import Outcome
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.runtime.channel import AgentChannel


def measure(channel: AgentChannel) -> Outcome:
    """Finds the smallest device's memory, for a plan that was made without knowing it."""
    from finetune_trainer.devices.device import open_device  # it imports torch

    spec = channel.job().spec
    sizes = [open_device(spec, index).memory_bytes() for index in range(spec.compute.devices_per_node)]
    return Outcome(kind="Measured", device_bytes=min(sizes))


def check_devices(channel: AgentChannel) -> Outcome:
    """Comes before `finetune run` prepares a job, which may take an hour. A finished run may need no device."""
    return Outcome(kind="Measured") if RunFolder(channel.job()).result() else measure(channel)
