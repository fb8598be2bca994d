"""A model's weights as its files hold them, read a tensor at a time."""

from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import safe_open
from transformers.modeling_utils import load_state_dict


def names_in(path: Path) -> list[str]:
    return list(shapes_in(path))


def shapes_in(path: Path) -> dict[str, torch.Tensor]:
    return dict(load_state_dict(str(path), map_location="meta"))


def tensors_in(path: Path) -> Iterator[tuple[str, torch.Tensor]]:
    if path.suffix != ".safetensors":
        yield from torch.load(path, map_location="cpu", weights_only=True).items()
        return
    for name in names_in(path):
        with safe_open(path, framework="pt") as shard:  # closing it lets go of the pages that were read
            yield name, shard.get_tensor(name)
