"""Habana's bridge, which gives torch the device hpu and the back end hccl. Only the Gaudi image has it."""

import importlib.util
import os
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import torch

from finetune_api.reasons import JobError, Reason
from finetune_api.spec.compute import Compute

_DRIVER_VERSION = Path("/sys/module/habanalabs/version")


def load_bridge(compute: Compute) -> None:
    """Imports the bridge. Where it is not installed, `check_cards` goes on to find no card."""
    setting = os.environ.get("PT_HPU_LAZY_MODE")
    if setting is not None and setting != ("1" if compute.gaudi_mode == "lazy" else "0"):
        raise JobError(
            Reason.INVALID_SPEC,
            f"env: PT_HPU_LAZY_MODE is {setting}, but compute.gaudiMode is {compute.gaudi_mode}. Remove the variable; "
            "compute.gaudiMode sets it.",
        )
    if importlib.util.find_spec("habana_frameworks"):
        importlib.import_module("habana_frameworks.torch")


def check_cards(wanted: int) -> None:
    hpu = getattr(torch, "hpu", None)
    if (found := hpu.device_count() if hpu and hpu.is_available() else 0) >= wanted:
        return
    driver = "no habanalabs driver shows on the node"
    with suppress(OSError):
        driver = f"the node has habanalabs driver {_DRIVER_VERSION.read_text().strip()}"
    try:
        bridge = f"The image has Habana's bridge {metadata.version('habana-torch-plugin')}, and needs its driver."
    except metadata.PackageNotFoundError:
        bridge = "Habana's bridge is not installed: use the trainer's gaudi image."
    raise JobError(
        Reason.DEVICE_UNAVAILABLE,
        f"compute.accelerator is gaudi with devicesPerNode {wanted}, but torch {torch.__version__} finds {found} such "
        f"devices, and {driver}. {bridge} Check the runtime class too, or set compute.accelerator to cpu.",
    )


def take_card() -> str:
    """Takes the card that the bridge picks by LOCAL_RANK, for the process's life, and returns its name.

    torch.hpu.set_device would refuse any index but 0 in a pod that has only some of its node's cards.
    """
    from habana_frameworks.torch.distributed.hccl import initialize_distributed_hpu

    initialize_distributed_hpu()
    return f"hpu:{torch.hpu.current_device()}"
