"""Matrix products in fp32 through oneDNN, on the processors where torch's own choice, MKL, leaves AVX-512 unused."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from finetune_api.reasons import gist
from finetune_trainer.patches.torch import one_dnn_linear, temporary_kernels

_SHORTEST_SIDE = 64  # below it, rearranging the operands costs more than it saves
_MOST_VALUES = 2**22  # of a block, since oneDNN copies its operands


@cache
def why_not() -> str | None:
    """Why oneDNN is not used here, or None. No timing decides, so that a resumed run sums in the same order."""
    is_amd = sys.platform == "linux" and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    if not is_amd or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return "It is faster only on AMD processors with AVX-512."
    try:
        left, right = torch.randn(2, 100, 100, generator=torch.Generator().manual_seed(0))
        for pair in ((left, right), (left, right.T), (left.T, right)):
            torch.testing.assert_close(_product(*pair), torch.mm(*pair), atol=1e-3, rtol=1e-3)
    except Exception as error:  # another build of torch may fail in any way
        return f"Dropped: {gist(error, 180)}"
    return None


@contextmanager
def multiplying() -> Iterator[None]:
    """A context in which torch's kernels are replaced, which reaches every layer and both passes."""
    kernels: dict[str, Callable[..., Any]] = {"mm": _mm, "mm.out": _mm, "addmm": _addmm, "addmm_": _addmm_in_place}
    with temporary_kernels("aten") as library:
        for name, ours in kernels.items():
            stock = torch.library.get_kernel(f"aten::{name}", "CPU").call_boxed
            with warnings.catch_warnings(action="ignore"):  # of the replacing
                library.impl(name, partial(ours, stock), "CPU", with_keyset=True)
        yield


@cache
def keep_multiplying() -> ExitStack:
    """Replaces torch's kernels for the rest of the process, since the cache keeps the context open."""
    (lasting := ExitStack()).enter_context(multiplying())
    return lasting


def _mm(stock: Callable[..., Any], keys: Any, left: Any, right: Any, **options: Any) -> Any:
    out = options.get("out")
    if not _suits(left, right) or (out is not None and not _fits_result(out, left, right)):
        return stock(keys, left, right, **options)
    return _product(left, right) if out is None else out.copy_(_product(left, right))


def _addmm(stock: Callable[..., Any], keys: Any, added: Any, left: Any, right: Any, **scales: Any) -> Any:
    if scales or not _suits(left, right):
        return stock(keys, added, left, right, **scales)
    return _product(left, right).add_(added)


def _addmm_in_place(stock: Callable[..., Any], keys: Any, total: Any, left: Any, right: Any, **scales: Any) -> Any:
    if scales or not _suits(left, right) or not _fits_result(total, left, right):
        return stock(keys, total, left, right, **scales)
    _add_by_blocks(total, left, right)
    return total


def _fits_result(result: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> bool:
    return bool(result.shape == (len(left), right.shape[1]) and result.dtype == left.dtype)


def _suits(left: torch.Tensor, right: torch.Tensor) -> bool:
    are_matrices = left.ndim == right.ndim == 2 and left.shape[1] == len(right)
    are_fp32 = left.dtype == right.dtype == torch.float32
    if not (are_matrices and are_fp32 and min(right.shape) >= _SHORTEST_SIDE):
        return False
    # A linear layer's weight is read as it lies, so even the few rows of a decoding step gain.
    return len(left) >= _SHORTEST_SIDE or (len(left) > 0 and right.T.is_contiguous())


def _product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    if _is_a_block(left, right):
        return one_dnn_linear(left, right.T)
    _add_by_blocks(total := left.new_zeros(len(left), right.shape[1]), left, right)
    return total


def _is_a_block(left: torch.Tensor, right: torch.Tensor) -> bool:
    return int(max(left.numel(), right.numel(), len(left) * right.shape[1])) <= _MOST_VALUES


def _add_by_blocks(total: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> None:
    """Adds the product to `total`, halving the longest side until the operands are small enough."""
    if _is_a_block(left, right):
        total.add_(one_dnn_linear(left, right.T))
        return
    rows, (inner, columns) = len(left), right.shape
    if rows >= max(inner, columns):
        halves = zip(total.chunk(2), left.chunk(2), (right, right), strict=True)
    elif columns >= inner:
        halves = zip(total.chunk(2, dim=1), (left, left), right.chunk(2, dim=1), strict=True)
    else:
        halves = zip((total, total), left.chunk(2, dim=1), right.chunk(2), strict=True)
    for half in halves:
        _add_by_blocks(*half)
