"""Habana's bridge, which gives torch the device hpu and the back end hccl. Only the Gaudi image has it."""

import importlib.util
import os

import torch

from finetune_api.reasons import JobError, Reason
from finetune_api.spec.compute import Compute


def load_bridge(compute: Compute) -> None:
    """Where it is not installed, torch goes on finding no card."""
    setting = os.environ.get("PT_HPU_LAZY_MODE")
    if setting is not None and setting != ("1" if compute.gaudi_mode == "lazy" else "0"):
        raise JobError(
            Reason.INVALID_SPEC,
            f"env: PT_HPU_LAZY_MODE is {setting}, but compute.gaudiMode is {compute.gaudi_mode}. Remove the variable; "
            "compute.gaudiMode sets it.",
        )
    if importlib.util.find_spec("habana_frameworks"):
        importlib.import_module("habana_frameworks.torch")


def take_card() -> str:
    """Returns its name. A process holds one card for life, which the bridge picks by LOCAL_RANK.

    torch.hpu.set_device would refuse any index but 0 in a pod that has only some of its node's cards.
    """
    from habana_frameworks.torch.distributed.hccl import initialize_distributed_hpu

    initialize_distributed_hpu()
    return f"hpu:{torch.hpu.current_device()}"
