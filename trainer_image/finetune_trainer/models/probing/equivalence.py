"""Whether two models agree in output and gradient, as far as rounding lets them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch

from finetune_trainer.models.attention import row_bounds
from finetune_trainer.models.structure import fused_experts_of

ROW_LENGTHS = (43, 18, 38)
_SMALLEST_VOCABULARY = 256
# Of a tensor's error, as a share of its norm. In 16 bits, rounding alone gives a hundredth or two.
_TOLERANCES = {torch.float32: 2e-3, torch.float16: 2e-2, torch.bfloat16: 5e-2}
# For sensitive models: rounding sends a few tokens to another expert, and sharp attention magnifies it.
_MAX_TOLERANCE_FACTOR = 3
_LEAST_NORM = 0.01  # as a share of the largest gradient's: one that is zero in theory is all rounding
_SAMPLED_VALUES = 2**16  # of a gradient, so that a large model's are not held twice


@dataclass(frozen=True)
class Subject:
    """A model under comparison, with the function that runs it."""

    model: Any
    output: Callable[[], torch.Tensor]
    joined_ids: torch.Tensor | None = None  # its input, if that is joined rows


def batch_for(model: Any, row_lengths: tuple[int, ...], *, joined: bool, shared_start: int = 0) -> dict[str, Any]:
    """Rows of random tokens, in the form that the run's collator gives them. All begin with the same so many."""
    end = min(_SMALLEST_VOCABULARY, model.config.get_text_config().vocab_size)
    shape, lengths = (len(row_lengths), max(row_lengths)), torch.tensor(row_lengths)
    # Not the first few, among which the padding's embedding may be all zeros.
    tokens = torch.randint(end // 8, end, shape, generator=torch.Generator().manual_seed(0))
    tokens[1:, :shared_start] = tokens[0, :shared_start]
    positions = torch.arange(shape[1]).expand(shape)
    in_a_row = positions < lengths[:, None]
    if not joined:
        return {"input_ids": tokens, "attention_mask": in_a_row.long()}
    return {"input_ids": tokens[in_a_row][None], "position_ids": positions[in_a_row][None]} | row_bounds(row_lengths)


def hidden_states(model: Any, batch: dict[str, Any]) -> torch.Tensor:
    states = model.base_model(**batch, use_cache=False).last_hidden_state
    return states[batch["attention_mask"].bool()] if "attention_mask" in batch else states


def difference(
    stock: Subject, changed: Subject, dtype: torch.dtype, autocast: AbstractContextManager[Any]
) -> str | None:
    """Describes the first difference in output or gradient that is more than rounding. None if there is none."""
    wanted, usual = _observe(stock, autocast), _TOLERANCES[dtype]
    errors = _errors(wanted, _observe(changed, autocast))
    tolerance = usual * (_MAX_TOLERANCE_FACTOR if fused_experts_of(stock.model) else 1)
    if any(error > tolerance for error in errors.values()):
        from_noise = max(_errors(wanted, _observe(stock, autocast, torch.finfo(dtype).eps)).values(), default=0)
        tolerance = max(tolerance, min(2 * from_noise, usual * _MAX_TOLERANCE_FACTOR))
    if wrong := [name for name, error in errors.items() if not error <= tolerance]:  # so that nan is wrong too
        return f"the {wrong[0]} differs from the stock layer's by {errors[wrong[0]]:.1%}"
    return None


def agree(wanted: torch.Tensor, found: torch.Tensor) -> bool:
    """Whether two results differ only by the rounding of the type that the first was computed in."""
    kind = wanted.device.type
    tolerance = _TOLERANCES[torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else wanted.dtype]
    return bool((found.float() - wanted.float()).norm() <= tolerance * wanted.float().norm())


def _errors(wanted: dict[str, torch.Tensor], found: dict[str, torch.Tensor]) -> dict[str, float]:
    largest = max((each.norm() for name, each in wanted.items() if name != "output"), default=torch.zeros(()))
    return {
        name: float((found[name] - each).norm() / each.norm().clamp(min=_LEAST_NORM * largest * (name != "output")))
        for name, each in wanted.items()
        if not torch.equal(found[name], each)
    }


def _observe(
    subject: Subject, autocast: AbstractContextManager[Any], noise_scale: float = 0
) -> dict[str, torch.Tensor]:
    model, embedded = subject.model.train(), []
    torch.manual_seed(0)  # so that dropout is the same for both models
    sources = {f"gradient of {name}": weight for name, weight in model.named_parameters() if weight.requires_grad}

    def keep(_: Any, __: Any, output: torch.Tensor) -> torch.Tensor:
        embedded.append(output.requires_grad_())
        noise = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output)
        return output * (1 + noise_scale * noise)  # a copy in any case, since some models change it in place

    with model.get_input_embeddings().register_forward_hook(keep), autocast:
        output = subject.output().float()
    sources = {"gradient of the input": embedded[0]} | sources
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output.device)
    gradients = list(torch.autograd.grad(output, list(sources.values()), direction, allow_unused=True))
    if subject.joined_ids is not None:  # by the tokens' IDs, since shared starts leave fewer tokens
        by_id = output.new_zeros(_SMALLEST_VOCABULARY, gradients[0].shape[-1])
        gradients[0] = by_id.index_add(0, subject.joined_ids[0], gradients[0][0].float())
    samples = {"output": output.detach().cpu()}
    for name, gradient in zip(sources, gradients, strict=True):
        flat = output.new_zeros(1) if gradient is None else gradient.flatten()
        samples[name] = flat[:: len(flat) // _SAMPLED_VALUES | 1].float().cpu()
    return samples
