"""Has PEFT merge an adapter a layer at a time, where a tensor at a time will not do: for fused experts, or DoRA."""

import copy
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel
from peft.tuners.lora import LoraLayer, ParamWrapper
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import convert_and_load_state_dict_in_model, revert_weight_conversion
from transformers.modeling_utils import LoadStateDictConfig

from finetune_api.reasons import JobError, Reason
from finetune_trainer.export.merging.mergeable import converted_names, loaded_names
from finetune_trainer.export.merging.rounding import rounded_at_random
from finetune_trainer.models.loading.quantized_layers import Rounding
from finetune_trainer.models.loading.stored_quantization import Tensors
from finetune_trainer.models.probing.dry_run import give_placeholder_weights
from finetune_trainer.models.structure import layer_prefix
from finetune_trainer.patches.transformers import forget_unused_renamings

Weights = dict[str, torch.Tensor]


class LayerMerger:
    """`stored` has the names of all the tensors, and `whole` the weights that the adapter replaces.

    `roundings` make of a weight what it was in training, by its name in the model.
    """

    def __init__(
        self,
        skeleton: PreTrainedModel,
        adapter: Path,
        stored: list[str],
        whole: Weights,
        roundings: dict[str, Rounding],
    ) -> None:
        self._skeleton, self._whole, self._roundings = skeleton, whole, roundings
        self._names, self._converted = loaded_names(skeleton, stored), converted_names(skeleton, stored)
        self._sizes = Counter(map(_layer_of, stored))
        placeholder = copy.deepcopy(skeleton)
        give_placeholder_weights(placeholder, torch.float32)
        self._weights = dict(placeholder.named_parameters(remove_duplicate=False))
        config = LoraConfig.from_pretrained(str(adapter))
        config.trainable_token_indices = None  # the tensors come with those rows in place
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Found unexpected adapter keys.*trainable_tokens")
            options: Any = {"config": config, "low_cpu_mem_usage": True, "torch_device": "cpu"}
            adapted = PeftModel.from_pretrained(placeholder, adapter, **options)
        self._adapters: dict[int, list[LoraLayer]] = defaultdict(list)  # by the weight that each changes
        for each in (each for each in adapted.modules() if isinstance(each, LoraLayer)):
            self._adapters[id(each.get_param() if isinstance(each, ParamWrapper) else each.weight)].append(each)

    def merged(self, tensors: Tensors) -> Iterator[tuple[str, torch.Tensor]]:
        waiting: dict[str, Weights] = defaultdict(dict)
        for name, tensor in tensors:
            waiting[layer := _layer_of(name)][name] = tensor
            if len(waiting[layer]) == self._sizes[layer]:
                yield from self._merged_layer(waiting.pop(layer)).items()
        if unmerged := [name for name, weight in self._weights.items() if id(weight) in self._adapters]:
            raise _failure(f"the base model's files have no {unmerged[0]} to merge the adapter into")

    def _merged_layer(self, stored: Weights) -> Weights:
        as_stored = {name: loaded for name, loaded in self._names.items() if name in stored}
        in_parts = [name for name in stored if name in self._converted]
        fused = self._fused({name: stored.pop(name) for name in in_parts}) if in_parts else {}
        weights = {loaded: stored[name] for name, loaded in as_stored.items()} | fused
        self._merge_into(weights)
        parts = revert_weight_conversion(self._skeleton, {name: weights[name] for name in fused}) if fused else {}
        if parts.keys() != set(in_parts):
            raise _failure(f"transformers cannot store {in_parts[0]} in the form that it read")
        return stored | {name: weights[loaded] for name, loaded in as_stored.items()} | parts

    def _fused(self, parts: Weights) -> Weights:
        """As the model holds them."""
        model = self._skeleton.to(next(iter(parts.values())).dtype)
        rules = LoadStateDictConfig(weight_mapping=get_model_conversion_mapping(model), device_map={"": "cpu"})
        convert_and_load_state_dict_in_model(model, parts, rules)
        forget_unused_renamings(model)
        fused = {name: weight for name, weight in model.state_dict().items() if not weight.is_meta}
        model.load_state_dict({name: weight.to("meta") for name, weight in fused.items()}, strict=False, assign=True)
        return fused

    def _merge_into(self, weights: Weights) -> None:
        for name in weights.keys() & self._roundings.keys():
            weights[name] = self._roundings[name](weights[name])
        for name in weights.keys() & self._whole.keys():
            weights[name] = self._whole[name].to(weights[name].dtype)
        ours = {name: self._weights[name] for name in weights if name in self._weights}
        for name, weight in ours.items():
            weight.data = weights[name]
        for weight in (each for each in ours.values() if id(each) in self._adapters):
            dtype, weight.data = weight.dtype, weight.data.float()
            for adapter in self._adapters.pop(id(weight)):
                adapter.merge()
            weight.data = rounded_at_random(weight.data, dtype)
        for name, weight in ours.items():
            weights[name], weight.data = weight.data, torch.empty(0)


def _layer_of(name: str) -> str:
    """Outside the numbered layers, each module is one."""
    return layer_prefix(name) or name.rpartition(".")[0]


def _failure(cause: str) -> JobError:
    return JobError(Reason.PUBLISH_FAILED, f"output.merge: {cause}. Remove output.merge, and serve the adapter.")
