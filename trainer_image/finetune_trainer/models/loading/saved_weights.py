"""Reads a model's trained weights, one at a time, from the files that its save_pretrained wrote.

They are not always there under their own names: PEFT drops the adapter's, and transformers goes back to the model's
original format, in which one weight of fused experts is many tensors.
"""

from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel, get_peft_model_state_dict
from safetensors import safe_open
from transformers.core_model_loading import revert_weight_conversion

from finetune_trainer.models.structure import full_shape, layer_prefix, size_of, trained_weights


class SavedWeights:
    """A checkpoint's trained weights by their names in the model. `converted` lists those saved in another form."""

    def __init__(self, model: Any, folder: Path) -> None:
        self._model, self._weights = model, trained_weights(model)
        self._files = {key: path for path in folder.glob("*.safetensors") for key in safe_open(path, "pt").keys()}  # noqa: SIM118
        by_key = dict(model.named_parameters(remove_duplicate=False))  # a tied weight may be under either name
        if isinstance(model, PeftModel):
            by_key = get_peft_model_state_dict(model, by_key, save_embedding_layers=False)
        keys = {id(weight): key for key, weight in by_key.items() if key in self._files}
        self._keys = {name: keys[id(weight)] for name, weight in self._weights.items() if id(weight) in keys}
        self.converted = [name for name in self._weights if name not in self._keys]
        self._layers: dict[str, list[str]] = defaultdict(list)
        for name in self.converted:  # one saved tensor may hold several weights, but only of one layer
            self._layers[layer_prefix(name)].append(name)
        self._last_layer: dict[str, torch.Tensor] = {}

    def read(self, name: str) -> torch.Tensor:
        if name in self._keys:
            return self._tensor(self._keys[name])
        if name not in self._last_layer:
            self._last_layer = {}
            self._last_layer = self._converted_back(self._layers[layer_prefix(name)])
        return self._last_layer[name]

    def _tensor(self, key: str) -> torch.Tensor:
        if key not in self._files:
            raise RuntimeError(f"The checkpoint has no weight {key}")
        with safe_open(self._files[key], "pt") as file:
            return file.get_tensor(key)

    def _converted_back(self, names: list[str]) -> dict[str, torch.Tensor]:
        """A conversion only moves values about, so converting their positions tells where each one went."""
        weights = [self._weights[name] for name in names]
        sizes = list(map(size_of, weights))
        positions = {
            name: part.view(full_shape(weight))
            for name, weight, part in zip(names, weights, torch.arange(sum(sizes)).split(sizes), strict=True)
        }
        values = torch.full((sum(sizes),), torch.nan)  # so that a value which no file has cannot pass unseen
        for key, where in revert_weight_conversion(self._model, positions).items():
            values[where.flatten()] = self._tensor(key).flatten().float()
        return dict(zip(names, values.split(sizes), strict=True))
