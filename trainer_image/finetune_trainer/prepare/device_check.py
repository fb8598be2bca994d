"""Looks for the job's devices before `finetune run` prepares it, which may take an hour."""

from finetune_api.status.reports import Outcome
from finetune_trainer.prepare.measure import measure
from finetune_trainer.process.child import run_as_child
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.runtime.channel import AgentChannel


def check_devices(channel: AgentChannel) -> Outcome:
    """A finished run may need none: it can be adopted and published on any machine."""
    return Outcome(kind="Measured") if RunFolder(channel.job()).result() else measure(channel)


if __name__ == "__main__":
    run_as_child("devices", check_devices)
