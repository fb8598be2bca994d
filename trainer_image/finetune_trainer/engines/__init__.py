"""The engines, which spread a model's training over the ranks: their set-up, dtypes, gathering and saved state.

Each is reached through `engine_of`. They may import devices and models, and not the training loop.
"""

import importlib
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch

from finetune_api.status.plan import Layout

WEIGHT = "weight"  # a weight's own part of the state. The others have the optimizer's names, such as exp_avg


@dataclass
class SavedPieces:
    """What one rank reads of a checkpoint. Joined in the order of their shards, a part's pieces begin with it, flat."""

    # By the weight's name, the part and the shard. Each is read only when it is called.
    pieces: dict[tuple[str, str, int], Callable[[], torch.Tensor]] = field(default_factory=dict)
    sizes: dict[tuple[str, str, int], int] = field(default_factory=dict)
    optimizer_steps: int | None = None
    loss_scale: float | None = None

    def add(self, name: str, part: str, shard: int, values: torch.Tensor) -> None:
        """Adds a tensor that is mapped from its file, and so costs no memory yet."""
        self.pieces[name, part, shard], self.sizes[name, part, shard] = lambda: values, values.numel()

    def add_optimizer_state(self, name: str, shard: int, state: dict[str, Any], span: slice) -> None:
        for part, values in state.items():
            if part == "step":
                self.optimizer_steps = max(self.optimizer_steps or 0, int(values))
            elif values is not None:
                self.add(name, part, shard, values.flatten()[span])


class Engine:
    """One way to train on several ranks. A module here offers a subclass as ENGINE. `trainer` is the method's."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def join(self, backend: str, timeout: timedelta) -> None:
        """Starts torch.distributed."""
        torch.distributed.init_process_group(backend, timeout=timeout)

    def model_dtype(self, computed_in: torch.dtype, *, is_frozen: bool) -> torch.dtype:
        """The type to load the model in. Weights that train need an fp32 copy, the engine's or the model's own."""
        return computed_in if is_frozen or self.layout.engine.keeps_master_weights else torch.float32

    def set_up(self, trainer: Any) -> None:
        """Called once the trainer is built, and before it wraps its model."""

    def gathered(self, weights: list[Any]) -> AbstractContextManager[Any]:
        """A context in which those weights are whole. What rank 0 writes to them there is kept."""
        return nullcontext()

    def model_to_evaluate(self, trainer: Any) -> Any:
        return trainer.model

    def shard_for_inference(self, load: Callable[[], Any], precision: str, *, offload: bool) -> Iterator[Any]:
        """Yields the model that `load` makes, with its weights split over the ranks, and then frees it."""
        raise NotImplementedError

    def gradient_norm(self, trainer: Any, reported: Any) -> Any:
        """The last step's gradient norm before clipping. `reported` is what Trainer says."""
        return reported

    def save_state(self, trainer: Any, folder: Path) -> None:
        """Writes the weights, the optimizer, the scheduler and the loss scaler. Every rank calls it."""
        raise NotImplementedError

    def rank_that_reads(self, file: str) -> int | None:
        """The rank that reads a checkpoint's file on a resume with the same layout. None if every rank does."""
        return None

    def resumes_as_saved(self, saved: Layout, files: Collection[str], precision: str) -> bool:
        """Whether Trainer's own loading can take a checkpoint with those files."""
        return (saved.sharding, saved.devices) == (self.layout.sharding, self.layout.devices)

    def finish_loading(self, trainer: Any, folder: Path) -> None:
        """Loads what Trainer's own loading has passed over."""

    # To move a checkpoint to another layout, the engine that saved it reads pieces, and the one that goes on sets them.

    def shard_in(self, file: str) -> int | None:
        """The shard whose pieces a checkpoint's file holds. None for a file that holds none."""
        raise NotImplementedError

    def read_pieces(self, trainer: Any, folder: Path, shards: dict[int, list[str]]) -> SavedPieces:
        """This rank's part of a checkpoint. `shards` has the files of each shard that it reads."""
        raise NotImplementedError

    def prepare_to_set(self, trainer: Any) -> None:
        """Called once, before the optimizer's state and the weights are set."""

    def create_optimizer_state(self, trainer: Any, parts: Collection[str], steps: int | None) -> None:
        """Makes the optimizer's state, of zeros. The optimizer itself would make it only in its first step."""
        raise NotImplementedError

    def set_part(self, trainer: Any, weight: Any, part: str, values: torch.Tensor) -> None:
        """Takes this rank's share of the whole, flat values. Every rank calls it."""
        raise NotImplementedError

    def set_loss_scale(self, trainer: Any, scale: float) -> None:
        raise NotImplementedError


def zeroed_state(optimizer: Any, weight: torch.Tensor, parts: Collection[str], steps: int | None) -> dict[str, Any]:
    """A torch optimizer's state of one weight."""
    state = {part: torch.zeros_like(weight) for part in parts}
    if steps is not None:
        on_the_device = optimizer.defaults.get("fused") or optimizer.defaults.get("capturable")
        state["step"] = torch.tensor(float(steps), device=weight.device if on_the_device else "cpu")
    return state


def engine_of(layout: Layout) -> Engine:
    engine: Engine = importlib.import_module(f"{__name__}.{layout.engine.module}").ENGINE(layout)
    return engine
