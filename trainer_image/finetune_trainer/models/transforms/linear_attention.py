"""The kernels for linear attention and state spaces that transformers takes from fla and its like, if installed."""

import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import torch

from finetune_trainer.models.structure import layers_of
from finetune_trainer.models.transforms import Change, Target
from finetune_trainer.patches.transformers import calls_another_package


class LinearAttention(Change):
    is_on_by_default = True
    row_lengths = (150, 18, 64)  # the kernels pass a state from one chunk of 64 tokens to the next

    def why_not(self, target: Target) -> str | None:
        if not target.device.traits.runs_cuda:
            return "It needs an NVIDIA GPU."
        return None if _kernels_of(_source_of(target)) else "No installed package has a kernel for this model."

    def apply(self, target: Target) -> None:
        vars(source := _source_of(target)).update(_kernels_of(source))

    def leave_out(self, target: Target) -> None:
        source = _source_of(target)
        vars(source).update({name: kernel.__wrapped__ for name, kernel in _kernels_of(source).items()})

    def probe(self, target: Target, batch: dict[str, Any]) -> torch.Tensor:
        """The kernels are the process's, and the two models take turns. Generating has a kernel of its own."""
        (self.apply if "linearAttention" in target.applied else self.leave_out)(target)
        functions, of_generating = vars(source := _source_of(target)), list[torch.Tensor]()
        before = {name: functions[name] for name in _kernels_of(source)}
        for name, in_chunks in before.items():
            if "chunk" in name and (by_token := before.get(name.replace("chunk", "recurrent"))):
                functions[name] = _also_calling(in_chunks, by_token, of_generating)
        try:
            states = super().probe(target, batch)
        finally:
            functions.update(before)
        return torch.cat([each.flatten().float() for each in (states, *of_generating)])


def _also_calling(in_chunks: Callable[..., Any], by_token: Callable[..., Any], outputs: list[torch.Tensor]) -> Any:
    def both(*arguments: Any, **options: Any) -> Any:
        result = in_chunks(*arguments, **options)
        with torch.no_grad():  # scaled to the size of the hidden states, beside which it is compared
            outputs.append(by_token(*arguments, **options)[0] / result[0].float().std())
        return result

    return both


def _source_of(target: Target) -> ModuleType:
    return sys.modules[type(layers_of(target.model)[0]).__module__]


@cache
def _kernels_of(source: ModuleType) -> dict[str, Any]:
    """As transformers defined them, which is why this is kept."""
    return {name: each for name, each in vars(source).items() if calls_another_package(each)}


CHANGE = LinearAttention()
