"""What can be merged a tensor at a time: a plain adapter, on tensors that transformers loads as they are stored."""

from collections.abc import Iterable, Iterator

from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from finetune_api.base import Json

_FOR_PEFT_TO_MERGE = ("use_dora", "rank_pattern", "alpha_pattern", "lora_bias", "target_parameters")


def is_plain_lora(config: Json) -> bool:
    return not any(map(config.get, _FOR_PEFT_TO_MERGE)) and config.get("bias", "none") == "none"


def loaded_names(skeleton: PreTrainedModel, stored: Iterable[str]) -> dict[str, str]:
    """Each tensor's name in the model, by its name in the files.

    Tensors that are fused, split or skipped as they load, as experts are, are left out.
    """
    return {name: loaded for name, loaded, is_converted in _as_loaded(skeleton, stored) if not is_converted}


def converted_names(skeleton: PreTrainedModel, stored: Iterable[str]) -> set[str]:
    """Those that are fused or split."""
    return {name for name, _, is_converted in _as_loaded(skeleton, stored) if is_converted}


def _as_loaded(skeleton: PreTrainedModel, stored: Iterable[str]) -> Iterator[tuple[str, str, bool]]:
    rules, weights, prefix = get_model_conversion_mapping(skeleton), skeleton.state_dict(), skeleton.base_model_prefix
    renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
    converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
    for name in stored:
        loaded, converted_by = rename_source_key(name, renamings, converters, prefix, weights)
        if loaded in weights:
            yield name, loaded, bool(converted_by)
        elif name in weights:
            yield name, name, False
