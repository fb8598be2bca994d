"""A model on Gaudi: Habana's attention, compiled layers, and batches of few shapes."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import sdpa_mask

from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_trainer.models.attention import OUR_PREFIX, can_go_padding_free
from finetune_trainer.models.structure import layers_of
from finetune_trainer.patches.torch import set_recompile_limit

FUSED_ATTENTION = f"{OUR_PREFIX}gaudi"
_SHORTEST_BUCKET = 128
_GRAPHS_OF_A_PART = 128  # past torch's own limit of 8, further lengths would run uncompiled


def uses_fused_attention(spec: JobSpec, model: PreTrainedModel) -> bool:
    """Whether Gaudi's kernel is used. It suits the padding-free models, which attend in the plain, causal way."""
    if spec.compute.attention not in ("auto", "flash"):
        return False
    is_plain = can_go_padding_free(model)
    if spec.compute.attention == "flash" and not is_plain:
        raise JobError(
            Reason.INVALID_SPEC,
            f"compute.attention is flash, but Gaudi's fused kernel is not known to suit {spec.model.uri}, a "
            f"{model.config.model_type} model. Use auto.",
        )
    return is_plain


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    from finetune_trainer.devices.gaudi.kernels import causal_attention

    # The rotary embedding of an fp32 model has undone autocast's cast, and the kernel takes one type.
    query, key = query.to(value.dtype), key.to(value.dtype)
    return causal_attention(query, key, value, attention_mask, dropout, scaling).transpose(1, 2).contiguous(), None


def compile_layers(model: torch.nn.Module) -> None:
    """Compiles part by part, since torch gives up on a whole layer that recomputes. Layers share the graphs."""
    set_recompile_limit(_GRAPHS_OF_A_PART)
    for layer in layers_of(model):
        for part in layer.children():
            part.forward = _compiled_in_training(part)


def _compiled_in_training(part: torch.nn.Module) -> Any:
    """A forward pass that is compiled only in training, since every generated token makes a new shape."""
    plain = part.forward
    compiled = torch.compile(plain, backend="hpu_backend", dynamic=False)
    return lambda *inputs, **options: (compiled if part.training else plain)(*inputs, **options)


def bucket_of(length: int, longest: int) -> int:
    """The padded length: steps of 128 to 1024, then four to each doubling, but no more than the plan allows."""
    step = max(_SHORTEST_BUCKET, 2 ** (length - 1).bit_length() // 8)
    return min(-(-length // step) * step, max(length, longest))


@dataclass(frozen=True)
class BucketedCollator:
    """Pads a micro batch to a fixed number of rows and a bucket's length, since Gaudi compiles for each shape."""

    collator: Any  # TRL's
    filler: Any
    rows: int
    longest: int | None  # None leaves the length to the collator
    needs_mask: bool

    def __call__(self, rows: list[Any]) -> Any:
        if self.longest:
            self.collator.pad_to_multiple_of = bucket_of(max(len(row["input_ids"]) for row in rows), self.longest)
        batch = self.collator(rows + [self.filler] * (self.rows - len(rows)))
        if not self.needs_mask:  # padding comes last, where causal attention hides it from every real token
            batch.pop("attention_mask", None)
        return batch


AttentionInterface.register(FUSED_ATTENTION, _attend)
AttentionMaskInterface.register(FUSED_ATTENTION, sdpa_mask)
