"""Times this machine for a moment, so that the plan can forecast a run on CPUs like it."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial

import torch

from finetune_api.spec import JobSpec
from finetune_api.status.facts import CpuRates
from finetune_trainer.devices.device import DTYPES
from finetune_trainer.patches import one_dnn
from finetune_trainer.runtime.cores import usable_cores

_TOKENS, _WIDTH = 480, 960  # at a power of two, rows collide in the cache
_VALUES = 2**25  # more than a cache holds
_SECONDS_FOR_PRODUCTS, _SECONDS_FOR_MEMORY = 0.15, 0.03


def probe_cpu(spec: JobSpec) -> CpuRates | None:
    """Call it once the libraries are loaded, and before other work."""
    if not spec.compute.device.is_host:
        return None
    import_seconds = time.thread_time()
    operations, bandwidth = _rates(DTYPES[spec.expected_precision], reading=1)
    return CpuRates(
        cores=usable_cores(), operations=operations, bandwidth=bandwidth, import_seconds=round(import_seconds, 1)
    )


def probe_again(spec: JobSpec, first: CpuRates | None) -> CpuRates | None:
    """The better of two readings that lie apart, since a neighbour may have taken the cores for one of them."""
    if first is None:
        return None
    operations, bandwidth = _rates(DTYPES[spec.expected_precision], reading=2)
    best = {"operations": max(operations, first.operations), "bandwidth": max(bandwidth, first.bandwidth)}
    return first.model_copy(update=best)


@cache
def _rates(dtype: torch.dtype, reading: int) -> tuple[int, int]:
    threads = torch.get_num_threads()
    torch.set_num_threads(usable_cores())
    rows, weight = torch.ones(_TOKENS, _WIDTH, dtype=dtype), torch.ones(_WIDTH, _WIDTH, dtype=dtype)
    product, values = torch.empty_like(rows), torch.ones(_VALUES)
    multiply = partial(torch.mm, rows, weight.T, out=product)
    with nullcontext() if one_dnn.why_not() else one_dnn.multiplying():
        operations = 2 * _TOKENS * _WIDTH**2 / _least_seconds(multiply, _SECONDS_FOR_PRODUCTS)
    bandwidth = 2 * values.nbytes / _least_seconds(values.neg_, _SECONDS_FOR_MEMORY)
    torch.set_num_threads(threads)
    return round(operations), round(bandwidth)


def _least_seconds(work: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    while sum(times) < seconds:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)
