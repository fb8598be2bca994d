"""The kernels for linear attention and state spaces that transformers takes from fla and its like, if installed."""

import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import torch

from finetune_trainer.models.structure import layers_of
from finetune_trainer.models.transforms import ModelTransform, Target
from finetune_trainer.patches.transformers import calls_another_package


class LinearAttention(ModelTransform):
    is_on_by_default = True
    row_lengths = (150, 18, 64)  # the kernels pass a state from one chunk of 64 tokens to the next

    def why_not(self, target: Target) -> str | None:
        if not target.device.traits.runs_cuda:
            return "It needs an NVIDIA GPU."
        return None if _kernels_of(_modeling_module(target)) else "No installed package has a kernel for this model."

    def apply(self, target: Target) -> None:
        vars(source := _modeling_module(target)).update(_kernels_of(source))

    def disable(self, target: Target) -> None:
        source = _modeling_module(target)
        vars(source).update({name: kernel.__wrapped__ for name, kernel in _kernels_of(source).items()})

    def checked_output(self, target: Target, batch: dict[str, Any]) -> torch.Tensor:
        """The kernels are set for the process, so anew for each model. Generating's own kernel is compared too."""
        (self.apply if "linearAttention" in target.applied else self.disable)(target)
        functions, generated = vars(source := _modeling_module(target)), list[torch.Tensor]()
        before = {name: functions[name] for name in _kernels_of(source)}
        for name, in_chunks in before.items():
            if "chunk" in name and (by_token := before.get(name.replace("chunk", "recurrent"))):
                functions[name] = _also_calling(in_chunks, by_token, generated)
        try:
            states = super().checked_output(target, batch)
        finally:
            functions.update(before)
        return torch.cat([each.flatten().float() for each in (states, *generated)])


def _also_calling(in_chunks: Callable[..., Any], by_token: Callable[..., Any], outputs: list[torch.Tensor]) -> Any:
    def both(*arguments: Any, **options: Any) -> Any:
        result = in_chunks(*arguments, **options)
        with torch.no_grad():  # scaled to the size of the hidden states, beside which it is compared
            outputs.append(by_token(*arguments, **options)[0] / result[0].float().std())
        return result

    return both


def _modeling_module(target: Target) -> ModuleType:
    return sys.modules[type(layers_of(target.model)[0]).__module__]


@cache
def _kernels_of(source: ModuleType) -> dict[str, Any]:
    """The functions as transformers defined them. They are cached, since `disable` replaces them."""
    return {name: each for name, each in vars(source).items() if calls_another_package(each)}
