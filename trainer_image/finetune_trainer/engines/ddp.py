"""Plain data parallelism: every rank holds the whole model and the whole optimizer."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers.trainer import OPTIMIZER_NAME, SCALER_NAME

from finetune_api.status.plan import Layout
from finetune_trainer.engines import WEIGHT, Engine, SavedPieces, zeroed_state
from finetune_trainer.models.adapters.token_rows import ROWS_SUFFIX
from finetune_trainer.models.loading.saved_weights import SavedWeights
from finetune_trainer.models.structure import size_of, trained_weights
from finetune_trainer.patches.torch import exclude_from_ddp
from finetune_trainer.patches.transformers import leave_model_unwrapped


def train_in_fp32(model: Any) -> None:
    """Casts the trained weights to fp32, since 16 bits lose small updates and DDP keeps no master copy.

    TRL casts QLoRA's adapters down, and PEFT copies the modules that it trains whole in the frozen base's type.
    """
    embeddings = model.get_input_embeddings()
    loaded_in = next(embeddings.parameters()).dtype
    for weight in trained_weights(model).values():
        weight.data = weight.data.float()
    if loaded_in != torch.float32 and any(weight.requires_grad for weight in embeddings.parameters()):
        # The residual stream takes the embeddings' type, and the frozen layers expect their own.
        embeddings.register_forward_hook(lambda _, __, output: output.to(loaded_in))


class Ddp(Engine):
    def set_up(self, trainer: Any) -> None:
        model = trainer.model
        train_in_fp32(model)
        if self.layout.devices == 1:
            leave_model_unwrapped(trainer)
        # DDP would broadcast the frozen weights, though every rank has read the same files.
        exclude_from_ddp(model, [name for name, weight in model.named_parameters() if not weight.requires_grad])

    def save_state(self, trainer: Any, folder: Path) -> None:
        trainer.save_weights(folder)
        trainer.save_optimizer(folder)

    def resumes_as_saved(self, saved: Layout, files: Collection[str], precision: str) -> bool:
        return saved.engine == self.layout.engine  # on any number of devices

    def finish_loading(self, trainer: Any, folder: Path) -> None:
        """Loads the weights that were saved in the model's original format, which Trainer skips in silence."""
        saved = SavedWeights(trainer.model, folder)
        for name in saved.converted:
            self.set_part(trainer, trainer.model.get_parameter(name), WEIGHT, saved.read(name))

    def shard_in(self, file: str) -> int | None:
        return 0 if file == OPTIMIZER_NAME or file.endswith(".safetensors") else None

    def read_pieces(self, trainer: Any, folder: Path, shards: dict[int, list[str]]) -> SavedPieces:
        found = SavedPieces()
        if not shards:
            return found
        weights, saved = trained_weights(trainer.model), SavedWeights(trainer.model, folder)
        for name, weight in weights.items():
            found.pieces[name, WEIGHT, 0], found.sizes[name, WEIGHT, 0] = partial(saved.read, name), size_of(weight)
        # The optimizer knows its weights by number: first those with weight decay, then the others, then tokens' rows.
        decayed = set(trainer.get_decay_parameter_names(trainer.model))
        names = sorted(weights, key=lambda name: (ROWS_SUFFIX in name, name not in decayed))
        for number, state in torch.load(folder / OPTIMIZER_NAME, "cpu", weights_only=True, mmap=True)["state"].items():
            found.add_optimizer_state(names[number], 0, state, slice(None))
        if (folder / SCALER_NAME).exists():
            found.loss_scale = torch.load(folder / SCALER_NAME, weights_only=True).get("scale")
        return found

    def create_optimizer_state(self, trainer: Any, parts: Collection[str], steps: int | None) -> None:
        for weight in trained_weights(trainer.model).values():
            trainer.optimizer.state[weight] = zeroed_state(trainer.optimizer, weight, parts, steps)

    def set_part(self, trainer: Any, weight: Any, part: str, values: torch.Tensor) -> None:
        ours = weight.data if part == WEIGHT else trainer.optimizer.state[weight][part]
        ours.copy_(values.view(ours.shape))

    def set_loss_scale(self, trainer: Any, scale: float) -> None:
        if scaler := trainer.accelerator.scaler:
            scaler.load_state_dict(scaler.state_dict() | {"scale": scale})


ENGINE = Ddp
