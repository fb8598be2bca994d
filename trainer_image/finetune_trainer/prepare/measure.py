"""Measures this pod's smallest device, for a plan that was made without knowing it."""

from finetune_api.reports import Outcome
from finetune_trainer.reporting.child import run_as_child
from finetune_trainer.reporting.exchange import Exchange


def measure(exchange: Exchange) -> Outcome:
    from finetune_trainer.devices.device import Device

    spec = exchange.job().spec
    sizes = [Device(spec, index).memory_bytes() for index in range(spec.compute.devices_per_node)]
    return Outcome(kind="Measured", device_bytes=min(sizes))


if __name__ == "__main__":
    run_as_child("measure", measure)
