"""What a run's attempts pass on about kernels: those that broke the device, and those that torch has compiled."""

import logging
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from trl.trainer.utils import add_fused_lm_head

from finetune_api.reasons import JobError, gist
from finetune_api.status.plan import Plan
from finetune_api.status.reports import Transform
from finetune_trainer.devices.device import Device
from finetune_trainer.devices.group import Group
from finetune_trainer.models.loading.model import Gathered
from finetune_trainer.models.transforms import BrokenDeviceError, Target, apply_transforms
from finetune_trainer.run.folder import RunFolder

logger = logging.getLogger(__name__)

_FAULTY = "state/faulty-transforms.txt"
_COMPILED = "state/compiled.bin"  # torch keys each entry by its version, the card and the graph, so none can be stale
_A_KERNELS_FAULT = re.compile("illegal memory access|illegal instruction|misaligned address")


@dataclass(frozen=True)
class KernelHistory:
    """An illegal memory access spoils CUDA for the process, so only a later attempt can leave its kernel out."""

    folder: RunFolder
    group: Group

    def apply_transforms(self, target: Target, gathered: Gathered, *, defaults_only: bool = False) -> list[Transform]:
        """Applies all but those that were running when the device broke."""
        suspects = self.group.from_leader(self._read)
        try:
            return apply_transforms(target, gathered, self.group.gather, suspects=suspects, defaults_only=defaults_only)
        except BrokenDeviceError as error:
            self._remember([error.transform])
            raise

    def check_unasked(self, model: Any, plan: Plan, device: Device, gathered: Gathered) -> None:
        """A model that does not train has no transforms but those that the libraries make unasked."""
        if device.traits.runs_cuda:
            add_fused_lm_head(model)
        target = Target(model, plan.model_copy(update={"padding_free": False}), device)
        self.apply_transforms(target, gathered, defaults_only=True)

    @contextmanager
    def blaming(self, transforms: list[Transform]) -> Iterator[None]:
        """In a step, nothing tells which kernel was at fault, so every transform that brings one is a suspect."""
        try:
            yield
        except RuntimeError as error:
            if _A_KERNELS_FAULT.search(str(error)):
                self._remember([each.name for each in transforms if each.applied])
            raise

    def load_compiled(self) -> None:
        if self.group.leads_pod and (saved := self.folder.store.read(_COMPILED)):
            torch.compiler.load_cache_artifacts(saved)  # into a folder that the pod's ranks share
        self.group.barrier()

    def save_compiled(self) -> None:
        if self.group.leads and (compiled := torch.compiler.save_cache_artifacts()):
            try:
                self.folder.store.write(_COMPILED, compiled[0])
            except (OSError, JobError) as error:
                logger.warning(f"The next attempt will compile again, since {_COMPILED} was not saved: {gist(error)}")

    def _read(self) -> list[str]:
        return (self.folder.store.read(_FAULTY) or b"").decode().split()

    def _remember(self, names: Collection[str]) -> None:
        self.folder.check_hold()
        self.folder.store.write(_FAULTY, "\n".join(sorted({*self._read(), *names})).encode())
