"""Gives a model its rows as one sequence, in which a start that several rows have is computed once.

The decoder's last states are then spread over the rows again, so every output layer and loss sees whole rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils.hooks import RemovableHandle

from finetune_trainer.data.shared_starts import Joined, join
from finetune_trainer.models.attention import attending_with, row_bounds, shared_bounds


def spread_last_states(model: Any) -> RemovableHandle:
    """Makes the model follow the input `token_places`, which has the batch's shape and points into the sequence."""
    handle: RemovableHandle = model.get_decoder().register_forward_hook(_spread, with_kwargs=True)
    return handle


@contextmanager
def taking_joined_rows(model: Any, attention: str) -> Iterator[None]:
    """For a model that has no transforms."""
    with attending_with(model, attention), spread_last_states(model):
        yield


def _spread(_: Any, __: Any, inputs: dict[str, Any], output: Any) -> None:
    if (places := inputs.get("token_places")) is not None:
        states = output.last_hidden_state[0]
        output.last_hidden_state = states.float()[places].to(states.dtype)  # so that gradients are summed in fp32


def shares_starts(model: Any) -> bool:
    """Whether the transform sharedStarts has been applied."""
    return getattr(model, "shares_starts", False)


def has_dropout(model: Any) -> bool:
    """Whether the architecture drops values in training, which would differ between rows with the same start."""
    settings = vars(model.config.get_text_config()).items()
    return any(isinstance(value, float) and value > 0 for name, value in settings if "drop" in name)


def inputs_of(joined: Joined) -> dict[str, Any]:
    """The model's inputs for the sequence, on the host."""
    lengths = tuple(added for _, added in joined.stretches)
    inputs = {"input_ids": _tensor(joined.ids[None]), "position_ids": _tensor(joined.positions[None])}
    seen = [joined.places[number] for number, _ in joined.stretches]
    return inputs | row_bounds(lengths) | (shared_bounds(seen) if sum(map(len, seen)) > sum(lengths) else {})


def with_shared_starts(batch: dict[str, Any]) -> dict[str, Any]:
    """Of rows that are joined already. A batch whose rows share nothing stays as it is."""
    joined = join([each.numpy() for each in batch["input_ids"][0].split(batch["row_lengths"])])
    if not joined.shares:
        return batch
    return batch | inputs_of(joined) | {"token_places": _tensor(np.concatenate(joined.places)[None])}


def without_padding(batch: dict[str, Any], *, share: bool, last_columns: int | None = None) -> dict[str, Any]:
    """Of padded rows. The model's outputs keep the rows' shape, or that of their last columns."""
    ids, mask = batch["input_ids"].cpu().numpy(), batch["attention_mask"].cpu().numpy().astype(bool)
    joined, places = join([row[kept] for row, kept in zip(ids, mask, strict=True)], share=share), np.zeros_like(ids)
    places[mask] = np.concatenate(joined.places)
    columns, device = slice(-(last_columns or 0), None), batch["input_ids"].device
    inputs = inputs_of(joined) | {"token_places": _tensor(places[:, columns])}
    others = {name: each for name, each in batch.items() if name != "attention_mask"}
    return others | on_device(inputs, device) | ({"labels": batch["labels"][:, columns]} if "labels" in batch else {})


def on_device(inputs: dict[str, Any], device: Any) -> dict[str, Any]:
    return {name: each.to(device) if torch.is_tensor(each) else each for name, each in inputs.items()}


def _tensor(numbers: Any) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(numbers, dtype=np.int64))
