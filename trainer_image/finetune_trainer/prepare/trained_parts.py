"""Says in one sentence what a run trains, for the status."""

import textwrap
from collections.abc import Iterable
from typing import Any

from peft import PeftModel
from peft.tuners.lora import LoraLayer, ParamWrapper

from finetune_api.status.facts import MAX_TRAINS_CHARACTERS
from finetune_trainer.models.structure import fused_experts_of, is_within, towers_of


def describe_trained(model: Any) -> str:
    bare = model.get_base_model() if isinstance(model, PeftModel) else model
    trained = [path for path, weight in bare.named_parameters() if weight.requires_grad]
    idle = [tower for tower in towers_of(bare) if not any(is_within(path, [tower]) for path in trained)]
    frozen = _last_names(idle)
    if bare is model:
        what = "Every weight of the language model" if idle else "Every weight"
    else:
        adapted = {path: each for path, each in bare.named_modules() if isinstance(each, LoraLayer)}
        names = _last_names(path.replace(".base_layer", "") for path in adapted)
        if fused_experts_of(bare) and not any(isinstance(each, ParamWrapper) for each in adapted.values()):
            frozen.insert(0, "experts")
        whole = model.active_peft_config.modules_to_save
        what = f"Adapters on {', '.join(names)}" + (f"; all of {', '.join(sorted(whole))}" if whole else "")
        if rows := model.active_peft_config.trainable_token_indices:
            count = max(map(len, rows.values())) if isinstance(rows, dict) else len(rows)
            what = f"The embeddings of {count} untrained token{'s' * (count > 1)}; a{what[1:]}"
    ending = f". Frozen: {', '.join(frozen[:4])}."[:100] if frozen else "."
    return textwrap.shorten(what, MAX_TRAINS_CHARACTERS - len(ending), placeholder=" and more") + ending


def _last_names(paths: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(path.rpartition(".")[2] for path in paths))
