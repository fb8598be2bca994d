"""Changes to a built model that alter its speed and memory, and no loss. They are applied in the table's order."""

import importlib
import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch

from finetune_api.catalog.traits import DeviceTraits
from finetune_api.reasons import gist
from finetune_api.status.plan import Plan
from finetune_api.status.reports import Transform
from finetune_trainer.models.loading.model import Gathered
from finetune_trainer.models.probing import equivalence
from finetune_trainer.models.probing.reduced_model import reduced_copy, weights_of_reduced_copy
from finetune_trainer.runtime.redaction import blanked

logger = logging.getLogger(__name__)

# Each one's name in the status, and its module here, which offers an instance of Change as CHANGE.
TRANSFORMS = {
    "attention": "attention",
    "groupedExperts": "grouped_experts",
    "linearAttention": "linear_attention",
    "oneKernelAttention": "one_kernel_attention",
    "adapterCasts": "adapter_casts",
    "fusedAdapters": "fused_adapters",
    "learnedLogits": "learned_logits",
    "tritonHead": "triton_head",
    "compile": "compiling",
    "liger": "liger",
    "sequenceParallel": "sequence_parallel",
    "recomputation": "recomputation",
}
_SUSPECTED = "an earlier attempt broke the device while it ran."


class Kernels(Protocol):
    """What a device offers to the transforms."""

    name: str
    precision: Any

    @property
    def traits(self) -> DeviceTraits: ...

    @property
    def dtype(self) -> torch.dtype: ...

    def is_broken(self) -> bool: ...

    def fused_attention(self, model: Any) -> str | None: ...

    def own_compiler(self) -> Callable[[Any], None] | None: ...


@dataclass(frozen=True)
class Target:
    model: Any  # without PEFT's wrapper, but with its adapters
    plan: Plan
    device: Kernels
    applied: set[str] = field(default_factory=set)  # the names of the transforms that it has so far
    aligns_weights: bool = True  # whether the engine will keep each weight at a multiple of 16 bytes

    @property
    def autocasts(self) -> bool:
        return self.device.precision != "fp32" and not self.plan.layout.engine.keeps_master_weights


class BrokenDeviceError(RuntimeError):
    """A transform's proof has left the device unusable, as an illegal memory access does."""

    def __init__(self, transform: str, fault: str) -> None:
        super().__init__(f"The proof of {transform} broke the device, so the next attempt leaves it out. {fault}")
        self.transform = transform


class Change:
    is_on_by_default = False  # whether a library makes it unasked, so that it must be turned off until it is proved
    row_lengths: tuple[int, ...] = equivalence.ROW_LENGTHS  # of the rows that it is proved on

    def why_not(self, target: Target) -> str | None:
        """Why it does not apply to this run."""
        raise NotImplementedError

    def apply(self, target: Target) -> None:
        raise NotImplementedError

    def needs_proof(self, target: Target) -> bool:
        """Whether it computes with other kernels than the stock model does."""
        return True

    def leave_out(self, target: Target) -> None:
        """Turns off a change that is on by default."""

    def probe(self, target: Target, batch: dict[str, Any]) -> torch.Tensor:
        """The output by which it is compared."""
        return equivalence.hidden_states(target.model, batch)


def changes() -> dict[str, Change]:
    return {name: importlib.import_module(f"{__name__}.{module}").CHANGE for name, module in TRANSFORMS.items()}


def apply_transforms(
    target: Target,
    gathered: Gathered,
    of_all_ranks: Callable[[str | None], list[str | None]],
    *,
    suspects: Collection[str] = (),
    defaults_only: bool = False,
) -> list[Transform]:
    """A transform is dropped on every rank if its proof fails on any.

    `suspects` have broken the device in an earlier attempt. `defaults_only` is for a model that will only answer.
    """
    wanted = {name: each for name, each in changes().items() if each.is_on_by_default or not defaults_only}
    for change in wanted.values():  # else a fault of one would be blamed on those that are proved before it
        if change.is_on_by_default and change.why_not(target) is None:
            change.leave_out(target)
    outcomes = []
    for name, change in wanted.items():
        why_not = change.why_not(target)
        if why_not is None and change.needs_proof(target):
            with gathered(weights_of_reduced_copy(target.model)):
                fault = _SUSPECTED if name in suspects else _fault_of(name, change, target)
                if fault and target.device.is_broken():
                    raise BrokenDeviceError(name, fault)
            if fault := next(filter(None, of_all_ranks(fault)), None):
                why_not = f"Dropped: {gist(fault, 180)}"
                logger.warning(f"{name} is left out, so the run is slower. {why_not}")
                change.leave_out(target)
        if why_not is None:
            change.apply(target)
            target.applied.add(name)
        outcomes.append(Transform(name=name, applied=why_not is None, reason=why_not))
    return outcomes


def _fault_of(name: str, change: Change, target: Target) -> str | None:
    """Compares two copies of a few layers, of which one has the change. The model itself is not touched."""
    device, cast = target.device, None if target.autocasts else target.device.dtype
    try:
        stock = replace(target, model=reduced_copy(target.model, device.name, cast))
        changed = replace(target, model=reduced_copy(target.model, device.name, cast), applied=target.applied | {name})
        change.apply(changed)
        batch = equivalence.batch_for(stock.model, device.name, change.row_lengths, joined=target.plan.padding_free)
        return equivalence.difference(
            equivalence.Subject(stock.model, lambda: change.probe(stock, batch)),
            equivalence.Subject(changed.model, lambda: change.probe(changed, batch)),
            device.dtype,
            torch.autocast(torch.device(device.name).type, device.dtype, enabled=target.autocasts),
        )
    except Exception as error:  # a compiler or a kernel that meets an unknown card may raise anything
        return f"{type(error).__name__}: {blanked(str(error))}"  # it goes into the status
