"""Remembers the transforms that were running when the device broke, so that later attempts leave them out.

An illegal memory access spoils CUDA for the rest of the process, so the attempt itself cannot go on without them.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from finetune_api.status.reports import Transform
from finetune_trainer.devices.group import Group
from finetune_trainer.models.loading.model import Gathered
from finetune_trainer.models.transforms import BrokenDeviceError, Target, apply_transforms
from finetune_trainer.run.folder import RunFolder

_FILE = "state/faulty-transforms.txt"
_A_KERNELS_FAULT = re.compile("illegal memory access|illegal instruction|misaligned address")


@dataclass(frozen=True)
class KernelFaults:
    """The run folder's list of transforms that may have broken the device."""

    folder: RunFolder
    group: Group

    def apply_transforms(self, target: Target, gathered: Gathered, *, defaults_only: bool = False) -> list[Transform]:
        """Applies all but those on the list."""
        suspects = self.group.from_leader(self._read)
        try:
            return apply_transforms(target, gathered, self.group.gather, suspects=suspects, defaults_only=defaults_only)
        except BrokenDeviceError as error:
            self._remember([error.transform])
            raise

    @contextmanager
    def blaming(self, transforms: list[Transform]) -> Iterator[None]:
        """In a step, nothing tells which kernel was at fault, so every transform that brings one is a suspect."""
        try:
            yield
        except RuntimeError as error:
            if _A_KERNELS_FAULT.search(str(error)):
                self._remember([each.name for each in transforms if each.applied])
            raise

    def _read(self) -> list[str]:
        return (self.folder.store.read(_FILE) or b"").decode().split()

    def _remember(self, names: Collection[str]) -> None:
        self.folder.check_hold()
        self.folder.store.write(_FILE, "\n".join(sorted({*self._read(), *names})).encode())
