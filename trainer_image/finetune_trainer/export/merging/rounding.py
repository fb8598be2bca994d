"""Rounds merged weights to 16 bits without losing what the adapter has learned."""

import torch

_VALUES_AT_A_TIME = 2**22


def rounded_at_random(exact: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Each value goes to one of its two neighbours, the nearer the likelier. The same input gives the same output.

    A stored weight has 16 bits already, so the nearest value would undo every change of under half a step. At DPO's
    learning rate that is most of them. This way each is right on average, and a layer's sums come out as trained.
    """
    if dtype.itemsize >= exact.dtype.itemsize:
        return exact.to(dtype)
    exact, generator = exact.contiguous(), torch.Generator().manual_seed(0)
    rounded = exact.to(dtype)
    for values, nearest in zip(*(each.view(-1).split(_VALUES_AT_A_TIME) for each in (exact, rounded)), strict=True):
        error = values - nearest
        other = nearest.nextafter(torch.full_like(nearest, torch.inf).copysign(error).to(dtype))
        chance = error / (other.float() - nearest)
        nearest.copy_(other.where(torch.rand(len(values), generator=generator) < chance, nearest))
    return rounded
