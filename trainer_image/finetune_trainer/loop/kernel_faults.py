"""Remembers the transforms that were running when the device broke, so that later attempts leave them out.

An illegal memory access spoils CUDA for the rest of the process, so the attempt itself cannot go on without them.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from trl.trainer.utils import add_fused_lm_head

from finetune_api.status.reports import Transform
from finetune_trainer.loop.context import Context
from finetune_trainer.models.transforms import BrokenDeviceError, Target, apply_transforms

_FILE = "state/faulty-transforms.txt"
_A_KERNELS_FAULT = re.compile("illegal memory access|illegal instruction|misaligned address")


def apply_all_but_the_faulty(context: Context, target: Target, *, defaults_only: bool = False) -> list[Transform]:
    suspects = context.group.from_leader(lambda: _read(context))
    try:
        return apply_transforms(
            target, context.engine.gathered, context.group.gather, suspects=suspects, defaults_only=defaults_only
        )
    except BrokenDeviceError as error:
        _remember(context, [error.transform])
        raise


def with_proved_kernels(context: Context, model: Any) -> Any:
    """For a model that only answers, and so has no transforms but those that the libraries make unasked."""
    bare = model.get_base_model() if hasattr(model, "peft_config") else model
    if context.device.traits.runs_cuda:
        add_fused_lm_head(bare)
    padded = context.plan.model_copy(update={"padding_free": False})
    apply_all_but_the_faulty(context, Target(bare, padded, context.device), defaults_only=True)
    return model


@contextmanager
def blaming(context: Context, transforms: list[Transform]) -> Iterator[None]:
    """In a step, nothing tells which kernel was at fault, so every transform that brings one is a suspect."""
    try:
        yield
    except RuntimeError as error:
        if _A_KERNELS_FAULT.search(str(error)):
            _remember(context, [each.name for each in transforms if each.applied])
        raise


def _read(context: Context) -> list[str]:
    return (context.folder.store.read(_FILE) or b"").decode().split()


def _remember(context: Context, names: Collection[str]) -> None:
    context.folder.check_hold()
    context.folder.store.write(_FILE, "\n".join(sorted({*_read(context), *names})).encode())
