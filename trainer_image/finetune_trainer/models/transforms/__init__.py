"""Transforms change a built model's speed and memory, and no loss. They are applied in the table's order.

One that brings other kernels is first checked against the stock model, on a reduced copy, and dropped if they differ.
"""

import logging
import pkgutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch

from finetune_api.catalog.traits import DeviceTraits
from finetune_api.reasons import gist
from finetune_api.spec import JobSpec
from finetune_api.status.plan import Plan
from finetune_api.status.reports import Transform
from finetune_trainer.data.shared_starts import LEAST_SHARED
from finetune_trainer.models.joined_rows import on_device, shares_starts, with_shared_starts
from finetune_trainer.models.loading.model import Gathered
from finetune_trainer.models.probing import equivalence
from finetune_trainer.models.probing.reduced_model import reduced_copy, weights_of_reduced_copy
from finetune_trainer.runtime.redaction import blanked

logger = logging.getLogger(__name__)

# Each one's name in the status, and its subclass of ModelTransform in this package.
TRANSFORMS = {
    "attention": "attention:Attention",
    "sharedStarts": "shared_starts:SharedStarts",
    "groupedExperts": "grouped_experts:GroupedExperts",
    "linearAttention": "linear_attention:LinearAttention",
    "oneKernelAttention": "attention:OneKernelAttention",
    "wholeLayers": "whole_layers:WholeLayers",
    "adapterCasts": "adapters:AdapterCasts",
    "fusedAdapters": "adapters:FusedAdapters",
    "learnedLogits": "logits:LearnedLogits",
    "tritonHead": "logits:TritonHead",
    "compile": "compiling:Compile",
    "liger": "liger:Liger",
    "sequenceParallel": "sequence_parallel:SequenceParallel",
    "recomputation": "recomputation:Recomputation",
    "cpuAdam": "cpu:CpuAdam",
    "oneDnn": "cpu:OneDnn",
}
DROPPED = "Dropped: "  # begins the reason of a transform that suits the run but has failed
_SUSPECTED = "an earlier attempt broke the device while it ran."


class TargetDevice(Protocol):
    """What the transforms ask of a devices.device.Device, which is in a layer above them."""

    name: str
    spec: JobSpec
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
    """What a transform is applied to, with all that decides whether it suits."""

    model: Any  # without PEFT's wrapper, but with its adapters
    plan: Plan
    device: TargetDevice
    trainer: Any = None  # None for a model that only generates
    applied: set[str] = field(default_factory=set)  # the names of the transforms that it has so far
    aligns_weights: bool = True  # whether the engine will keep each weight at a multiple of 16 bytes

    @property
    def gathers_within_layers(self) -> bool:
        """Whether ZeRO-3 gathers a layer's weights module by module, in hooks that nothing may pass over."""
        return self.plan.layout.shards_weights and "wholeLayers" not in self.applied

    @property
    def autocasts(self) -> bool:
        return self.device.precision != "fp32" and not self.plan.layout.engine.keeps_master_weights


class BrokenDeviceError(RuntimeError):
    """A transform's check has left the device unusable, as an illegal memory access does."""

    def __init__(self, transform: str, fault: str) -> None:
        super().__init__(f"The check of {transform} broke the device, so the next attempt leaves it out. {fault}")
        self.transform = transform


class ModelTransform:
    """One entry of TRANSFORMS."""

    is_on_by_default = False  # whether a library makes it unasked, so that it must be off until it is checked
    is_for_inference = False  # whether a model that only generates gets it too, though it is not on by default
    needs_check = True  # whether it computes in another way than the stock model does
    brings_kernels = True  # whether one that needs a check can be what has broken a device
    row_lengths: tuple[int, ...] = equivalence.ROW_LENGTHS  # of the rows that it is checked on

    def why_not(self, target: Target) -> str | None:
        """Why it does not suit this run, or None if it does."""
        raise NotImplementedError

    def apply(self, target: Target) -> None:
        raise NotImplementedError

    def is_checked_on(self, target: Target) -> bool:
        return self.needs_check

    def disable(self, target: Target) -> None:
        """Turns off a transform that is on by default."""

    def checked_output(self, target: Target, batch: dict[str, Any]) -> torch.Tensor:
        """The output by which the transformed model is compared with the stock one."""
        return equivalence.hidden_states(target.model, batch)


def load_transforms() -> dict[str, ModelTransform]:
    return {name: pkgutil.resolve_name(f"{__name__}.{path}")() for name, path in TRANSFORMS.items()}


def apply_transforms(
    target: Target,
    gathered: Gathered,
    of_all_ranks: Callable[[str | None], list[str | None]],
    *,
    suspects: Collection[str] = (),
    defaults_only: bool = False,
) -> list[Transform]:
    """Applies each transform on every rank or on none, and returns the entries for the status.

    `suspects` have broken the device in an earlier attempt. `defaults_only` is for a model that only generates.
    """

    def on_any_rank(reason: str | None) -> str | None:
        return next(filter(None, of_all_ranks(reason)), None)

    wanted = load_transforms()
    if defaults_only:
        wanted = {name: each for name, each in wanted.items() if each.is_on_by_default or each.is_for_inference}
    for transform in wanted.values():  # else a fault of one would be blamed on those that are checked before it
        if transform.is_on_by_default and transform.why_not(target) is None:
            transform.disable(target)
    outcomes = []
    for name, transform in wanted.items():
        why_not = on_any_rank(transform.why_not(target))
        if why_not is None and transform.is_checked_on(target):
            with gathered(weights_of_reduced_copy(target.model)):
                is_suspect = name in suspects and transform.brings_kernels
                fault = _SUSPECTED if is_suspect else _fault_of(name, transform, target)
                if fault and target.device.is_broken():
                    raise BrokenDeviceError(name, fault)
            if fault := on_any_rank(fault):
                why_not = DROPPED + gist(fault, 180)
                transform.disable(target)
        if why_not is None:
            transform.apply(target)
            target.applied.add(name)
        elif why_not.startswith(DROPPED):
            logger.warning(f"{name} is left out, so the run is slower. {why_not}")
        outcomes.append(Transform(name=name, applied=why_not is None, reason=why_not))
    return outcomes


def _fault_of(name: str, transform: ModelTransform, target: Target) -> str | None:
    """Compares two copies of a few layers, of which one has the transform. The model itself is not touched."""
    device, cast = target.device, None if target.autocasts else target.device.dtype
    try:
        stock = replace(target, model=reduced_copy(target.model, device.name, cast))
        changed = replace(target, model=reduced_copy(target.model, device.name, cast), applied=target.applied | {name})
        transform.apply(changed)
        is_joined, shared = target.plan.padding_free, LEAST_SHARED * ("sharedStarts" in changed.applied)
        batch = equivalence.batch_for(stock.model, transform.row_lengths, joined=is_joined, shared_start=shared)

        def subject(each: Target) -> equivalence.Subject:
            inputs = on_device(with_shared_starts(batch) if shares_starts(each.model) else batch, device.name)
            ids = inputs["input_ids"] if is_joined else None
            return equivalence.Subject(each.model, lambda: transform.checked_output(each, inputs), ids)

        return equivalence.difference(
            subject(stock),
            subject(changed),
            device.dtype,
            torch.autocast(torch.device(device.name).type, device.dtype, enabled=target.autocasts),
        )
    except Exception as error:  # a compiler or a kernel that meets an unknown card may raise anything
        return f"{type(error).__name__}: {blanked(str(error))}"  # it goes into the status
