"""Measures the activations of a model's layers and towers, by a dry run on placeholder weights."""

import weakref
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from finetune_trainer.models.probing.dry_run import DryRun
from finetune_trainer.models.structure import layers_of, towers_of

_SHORTEST, _LONGEST = 31, 1021


@dataclass(frozen=True)
class LayerActivations:
    """The bytes that a layer holds for each token, with every weight frozen."""

    kept: float  # by a layer until its backward pass, on average
    working: float  # at the peak of any one layer's


@dataclass(frozen=True)
class TowerCost:
    """What one pass through the towers takes, for the plan's estimates."""

    peak_bytes: int
    calls: int  # of modules that have weights


class _TowersFinished(Exception):  # noqa: N818
    """Ends the forward pass early."""


def measure_layer_activations(model: Any, longest_row: int, *, padded: bool) -> LayerActivations:
    """Measures all but masks and scores, which grow with a row's length squared. The model is unusable afterwards."""
    length = min(max(longest_row, _SHORTEST), _LONGEST) | 1  # odd, and so no other dimension's size
    layers, weights = layers_of(model), {id(each.untyped_storage()) for each in model.state_dict().values()}
    scores = (length, length), (length, length + 1)  # a sink is one more column
    run = DryRun(model, uncounted=scores)
    kept = weakref.WeakSet[torch.UntypedStorage]()  # what leads to no gradient, as in some routers, is soon freed
    by_kind: dict[str, tuple[Any, LayerActivations]] = {}  # with the layer's output
    found: list[LayerActivations] = []

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.shape[-2:] not in scores and id(storage := tensor.untyped_storage()) not in weights:
            kept.add(storage)
        return tensor.detach()

    def run_once(kind: str, forward: Any, hidden: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        if kind not in by_kind:
            kept.clear()
            hidden, before = hidden.detach().requires_grad_(), run.held
            run.peak = before
            output = forward(hidden.clone(), *arguments, **options)
            size = sum(storage.nbytes() for storage in kept)
            result = output if isinstance(output, torch.Tensor) else output[0]
            torch.autograd.grad(result, hidden, result.detach().clone())
            by_kind[kind] = output, LayerActivations(size / length, (run.peak - before) / length)
        found.append(by_kind[kind][1])
        return by_kind[kind][0]

    for layer in layers:
        layer.forward = partial(run_once, _memory_signature(layer), layer.forward)
    ids = torch.ones(1, length, dtype=torch.long)
    mask = ids.clone()
    mask[0, -1] = not padded  # with a mask, attention keeps its shared keys and values once for each head
    with torch.enable_grad(), run, torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model.train()(input_ids=ids, attention_mask=mask, use_cache=False)
    return LayerActivations(sum(each.kept for each in found) / len(layers), max(each.working for each in found))


def _memory_signature(layer: torch.nn.Module) -> str:
    switches = [value for each in layer.modules() for value in vars(each).values() if isinstance(value, bool | str)]
    return repr((layer, switches, [each.shape for each in layer.parameters()]))


def measure_towers(model: Any, inputs: dict[str, Any]) -> TowerCost:
    """Runs the model as TRL's loss does, until the language model's first layer begins."""
    run, calls = DryRun(model), []

    def stop(*_: object) -> None:
        raise _TowersFinished

    with ExitStack() as stack, torch.no_grad(), run, suppress(_TowersFinished):
        stack.enter_context(layers_of(model)[0].register_forward_pre_hook(stop))
        for module in (each for tower in towers_of(model) for each in model.get_submodule(tower).modules()):
            if any(True for _ in module.parameters(recurse=False)):
                stack.enter_context(module.register_forward_pre_hook(lambda called, _: calls.append(called)))
        model.eval().base_model(**inputs, use_cache=False)
    return TowerCost(run.peak, len(calls))
