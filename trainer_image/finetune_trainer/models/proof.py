"""Whether two models agree in output and gradient, as far as rounding lets them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch

from finetune_trainer.models.attention import row_bounds
from finetune_trainer.models.parts import fused_experts_of

_ROW_LENGTHS = (43, 18, 30)
_TOKENS_IN_EVERY_VOCABULARY = 256
# Of a tensor's error, as a share of its norm. In 16 bits, rounding alone gives a hundredth or two.
_TOLERANCES = {torch.float32: 2e-3, torch.float16: 2e-2, torch.bfloat16: 5e-2}
_WITH_EXPERTS = 3  # times that, since rounding sends a token here and there to another expert
_LEAST_NORM = 0.01  # as a share of the largest gradient's: one that is zero in theory is all rounding
_SAMPLED_VALUES = 2**16  # of a gradient, so that a large model's are not held twice


@dataclass(frozen=True)
class Subject:
    model: Any
    output: Callable[[], torch.Tensor]


def batch_for(model: Any, device: str, *, joined: bool) -> dict[str, Any]:
    """Rows of random tokens, in the form that the run's collator gives them."""
    tokens = min(_TOKENS_IN_EVERY_VOCABULARY, model.config.get_text_config().vocab_size)
    generator = torch.Generator().manual_seed(0)
    rows = [torch.randint(tokens, (length,), generator=generator) for length in _ROW_LENGTHS]
    if joined:
        positions = torch.cat([torch.arange(length) for length in _ROW_LENGTHS])
        batch = {"input_ids": torch.cat(rows)[None], "position_ids": positions[None]} | row_bounds(_ROW_LENGTHS)
    else:
        padded = torch.nn.utils.rnn.pad_sequence
        batch = {"input_ids": padded(rows, True), "attention_mask": padded([each * 0 + 1 for each in rows], True)}
    return {name: each.to(device) if torch.is_tensor(each) else each for name, each in batch.items()}


def hidden_states(model: Any, batch: dict[str, Any]) -> torch.Tensor:
    states = model.base_model(**batch, use_cache=False).last_hidden_state
    return states[batch["attention_mask"].bool()] if "attention_mask" in batch else states


def difference(
    stock: Subject, changed: Subject, dtype: torch.dtype, autocast: AbstractContextManager[Any]
) -> str | None:
    """Describes the largest difference, if it is more than rounding."""
    stock.model.train()
    with torch.no_grad(), autocast:
        has_dropout = not torch.equal(stock.output(), stock.output())
    wanted, found = (_observe(each, autocast, training=not has_dropout) for each in (stock, changed))
    largest = max((each.norm() for name, each in wanted.items() if name != "output"), default=torch.zeros(()))
    errors = {
        name: float((found[name] - each).norm() / each.norm().clamp(min=_LEAST_NORM * largest * (name != "output")))
        for name, each in wanted.items()
        if not torch.equal(found[name], each)
    }
    tolerance = _TOLERANCES[dtype] * (_WITH_EXPERTS if fused_experts_of(stock.model) else 1)
    if wrong := [name for name, error in errors.items() if not error <= tolerance]:  # so that nan is wrong too
        return f"the {wrong[0]} differs from the stock layer's by {errors[wrong[0]]:.1%}"
    return None


def _observe(subject: Subject, autocast: AbstractContextManager[Any], *, training: bool) -> dict[str, torch.Tensor]:
    model, embedded = subject.model.train(training), []
    sources = {f"gradient of {name}": weight for name, weight in model.named_parameters() if weight.requires_grad}

    def keep(_: Any, __: Any, output: torch.Tensor) -> torch.Tensor:
        embedded.append(output.requires_grad_())
        return output.clone()  # some models go on to change it in place

    with model.get_input_embeddings().register_forward_hook(keep), autocast:
        output = subject.output().float()
    sources = {"gradient of the input": embedded[0]} | sources
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output.device)
    gradients = torch.autograd.grad(output, list(sources.values()), direction, allow_unused=True)
    samples = {"output": output.detach().cpu()}
    for name, gradient in zip(sources, gradients, strict=True):
        flat = output.new_zeros(1) if gradient is None else gradient.flatten()
        samples[name] = flat[:: len(flat) // _SAMPLED_VALUES | 1].float().cpu()
    return samples
