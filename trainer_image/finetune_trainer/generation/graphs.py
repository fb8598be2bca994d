"""Replays a decoding step as a CUDA graph, since launching its kernels one by one takes longer than they run."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from finetune_api.reasons import gist
from finetune_trainer.models.probing.equivalence import agree

logger = logging.getLogger(__name__)

_COLUMNS_IN_A_BUCKET = 256
_STEPS_BEFORE_A_CAPTURE = 2  # of one size, since a capture costs a few steps

Step = Callable[[int, int], torch.Tensor]  # from a number of slots and of their columns to the logits


class GraphedStep:
    """Rounds a step's sizes up, so that a few graphs serve all. The step must read its inputs from fixed tensors."""

    def __init__(self, step: Step, slots: int, columns: int) -> None:
        self._step, self._slots, self._columns = step, slots, columns
        self._graphs: dict[tuple[int, int], tuple[Any, torch.Tensor]] = {}
        self._uses: Counter[tuple[int, int]] = Counter()
        self._pool, self._stream, self._has_failed = torch.cuda.graph_pool_handle(), torch.cuda.Stream(), False

    def __call__(self, slots: int, columns: int) -> torch.Tensor:
        buckets = -(-columns // _COLUMNS_IN_A_BUCKET)
        size = min(1 << (slots - 1).bit_length(), self._slots), min(buckets * _COLUMNS_IN_A_BUCKET, self._columns)
        self._uses[size] += 1
        if self._uses[size] == _STEPS_BEFORE_A_CAPTURE + 1 and not self._has_failed:
            try:
                self._graphs[size] = self._captured(size)
            except RuntimeError as error:
                logger.warning(f"cudaGraphs is left out, so answers take longer. Dropped: {gist(error)}")
                self._has_failed = True
        if size not in self._graphs:
            return self._step(slots, columns)
        graph, logits = self._graphs[size]
        graph.replay()
        return logits[:slots]

    def _captured(self, size: tuple[int, int]) -> tuple[Any, torch.Tensor]:
        """A step may be repeated, since it writes the same keys to the same places."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):  # whose workspaces must exist before the capture
            wanted = self._step(*size)
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's watchdog, may use the device meanwhile.
        with torch.cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"):
            logits = self._step(*size)
        graph.replay()
        if not agree(wanted, logits):
            raise RuntimeError("a graph gave other logits than its step")
        return graph, logits
