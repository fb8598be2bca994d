"""Trains only some tokens' rows of the embeddings beside an adapter, with PEFT's trainable tokens."""

from typing import Any

import torch

from finetune_trainer.models.structure import full_shape

ROWS_SUFFIX = ".token_adapter.trainable_tokens_delta"  # of their key in an adapter's file, after the layer's path
_WIDTH_AT_BASE_RATE, _LARGEST_RATE_FACTOR = 4096, 8


def can_train_rows(model: Any) -> bool:
    """Whether both embeddings are plain layers. PEFT computes them itself, and would leave out anything more."""
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    is_lookup = type(embedding) is torch.nn.Embedding or type(embedding).__name__.endswith("ScaledWordEmbedding")
    return is_lookup and type(head) is torch.nn.Linear


def token_ids_of(indices: list[int] | dict[str, list[int]] | None, path: str) -> list[int]:
    """The tokens whose rows train in the layer at `path`, by a LoraConfig's trainable_token_indices."""
    if isinstance(indices, dict):
        return next((ids for name, ids in indices.items() if path.endswith(name)), [])
    return list(indices or [])


def add_token_row_param_group(optimizer: Any, model: Any) -> None:
    """Moves the rows to a last group of their own, with a higher rate in a narrow model.

    Adam moves each value by about the rate, so a step moves a token's logit in proportion to the model's width. In a
    narrow model, a short run would end before the token stood out from the other untrained ones.
    """
    rows = [weight for name, weight in model.named_parameters() if ROWS_SUFFIX in name]
    if not rows:
        return
    for group in optimizer.param_groups:
        group["params"] = [weight for weight in group["params"] if all(weight is not each for each in rows)]
    width = full_shape(rows[0])[1]
    factor = min(max(1, _WIDTH_AT_BASE_RATE / width), _LARGEST_RATE_FACTOR)
    optimizer.add_param_group({"params": rows, "lr": optimizer.param_groups[0]["lr"] * factor, "weight_decay": 0.0})
