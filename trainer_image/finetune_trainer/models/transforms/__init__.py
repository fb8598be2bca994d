"""Changes to a built model that alter its speed and memory, and no loss. They are applied in the table's order."""

import importlib
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch

from finetune_api.plan import Plan
from finetune_api.reasons import gist
from finetune_api.reports import Transform
from finetune_api.traits import DeviceTraits
from finetune_trainer.models import proof
from finetune_trainer.models.loading import Gathered
from finetune_trainer.models.specimen import specimen_of, weights_of_specimen
from finetune_trainer.storage.redaction import blanked

logger = logging.getLogger(__name__)

# Each one's name in the status, and its module here, which offers an instance of Change as CHANGE.
TRANSFORMS = {
    "attention": "attention",
    "oneKernelAttention": "one_kernel_attention",
    "groupedExperts": "grouped_experts",
    "adapterCasts": "adapter_casts",
    "fusedAdapters": "fused_adapters",
    "learnedLogits": "learned_logits",
    "compile": "compiling",
    "liger": "liger",
    "sequenceParallel": "sequence_parallel",
    "recomputation": "recomputation",
}


class Kernels(Protocol):
    """What a device offers to the transforms."""

    name: str
    precision: Any

    @property
    def traits(self) -> DeviceTraits: ...

    @property
    def dtype(self) -> torch.dtype: ...

    def fused_attention(self, model: Any) -> str | None: ...

    def own_compiler(self) -> Callable[[Any], None] | None: ...


@dataclass(frozen=True)
class Target:
    model: Any  # without PEFT's wrapper, but with its adapters
    plan: Plan
    device: Kernels
    applied: set[str] = field(default_factory=set)  # the names of the transforms that it has so far

    @property
    def autocasts(self) -> bool:
        return self.device.precision != "fp32" and not self.plan.layout.engine.keeps_master_weights


class Change:
    def why_not(self, target: Target) -> str | None:
        """Why it does not apply to this run."""
        raise NotImplementedError

    def apply(self, target: Target) -> None:
        raise NotImplementedError

    def needs_proof(self, target: Target) -> bool:
        """Whether it computes with other kernels than the stock model does."""
        return True

    def leave_out(self, target: Target) -> None:
        """For a change that transformers makes unasked."""

    def probe(self, target: Target, batch: dict[str, Any]) -> torch.Tensor:
        """The output by which it is compared."""
        return proof.hidden_states(target.model, batch)


def apply_transforms(
    target: Target, gathered: Gathered, of_all_ranks: Callable[[str | None], list[str | None]]
) -> list[Transform]:
    """A transform is dropped on every rank if its proof fails on any."""
    outcomes = []
    for name, module in TRANSFORMS.items():
        change: Change = importlib.import_module(f"{__name__}.{module}").CHANGE
        why_not = change.why_not(target)
        if why_not is None and change.needs_proof(target):
            with gathered(weights_of_specimen(target.model)):
                fault = _fault_of(change, target)
            if fault := next(filter(None, of_all_ranks(fault)), None):
                why_not = f"Dropped: {gist(fault, 180)}"
                logger.warning(f"{name} is left out, so training is slower. {why_not}")
                change.leave_out(target)
        if why_not is None:
            change.apply(target)
            target.applied.add(name)
        outcomes.append(Transform(name=name, applied=why_not is None, reason=why_not))
    return outcomes


def _fault_of(change: Change, target: Target) -> str | None:
    """Compares two copies of a few layers, of which one has the change. The model itself is not touched."""
    device, cast = target.device, None if target.autocasts else target.device.dtype
    try:
        stock, changed = (replace(target, model=specimen_of(target.model, device.name, cast)) for _ in range(2))
        change.leave_out(stock)
        change.apply(changed)
        batch = proof.batch_for(stock.model, device.name, joined=target.plan.padding_free)
        return proof.difference(
            proof.Subject(stock.model, lambda: change.probe(stock, batch)),
            proof.Subject(changed.model, lambda: change.probe(changed, batch)),
            device.dtype,
            torch.autocast(torch.device(device.name).type, device.dtype, enabled=target.autocasts),
        )
    except Exception as error:  # a compiler or a kernel that meets an unknown card may raise anything
        return f"{type(error).__name__}: {blanked(str(error))}"  # it goes into the status
