"""The kinds of device. Each is a package with SUPPORT, which needs no torch, and with DEVICE in its device.py.

They are reached through `support_of` and `open_device`, and may import models but no engine.
"""

import importlib
from typing import Any

from finetune_api.catalog.traits import DeviceTraits
from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import Reason
from finetune_api.spec import JobSpec

ErrorText = tuple[Reason, str, str]  # with the pattern that tells it, and its cure


class DeviceSupport:
    """What the agent and prepare must know of a kind of device, without having one."""

    adamw = "adamw_torch_fused"  # transformers' name of the one that runs on it
    error_texts: tuple[ErrorText, ...] = ()  # the first match wins

    def environment(self, job: JobFile) -> dict[str, str]:
        """The variables that its ranks start with."""
        return {}

    def check_arguments(self, spec: JobSpec) -> None:
        """Refuses extraArgs that would fail on it."""

    def check_model(self, spec: JobSpec, skeleton: Any) -> None:
        """Refuses a model that would fail on it."""


def support_of(device: DeviceTraits) -> DeviceSupport:
    support: DeviceSupport = importlib.import_module(f"{__name__}.{device.module}").SUPPORT
    return support
