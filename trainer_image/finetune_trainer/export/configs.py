"""config.json and generation_config.json: the base model's, with what training changed.

transformers would write them in its own version's words, which servers with an older one misread without a warning.
"""

from pathlib import Path
from typing import Any

from transformers import GenerationConfig, PreTrainedModel

from finetune_api.base import Json
from finetune_trainer.runtime.files import edited, read_json, write_json

CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
_ABOUT_THE_STORED_WEIGHTS = ("quantization_config", "transformers_weights")
_ROPE_BY_LAYER_IN_VERSION_4 = ("gemma3", "olmo3")


def update_config(folder: Path, saved: Json, model: PreTrainedModel, token_ids: dict[str, int]) -> None:
    """`saved` is the config that transformers wrote with the weights, if it wrote them.

    `token_ids` are the special tokens that the run changed, by their keys in a config.
    """
    trained, base = model.config, read_json(folder / CONFIG)
    if saved and saved.get("model_type") != base.get("model_type") and "auto_map" not in base:
        # Only the text model of a larger one was trained and saved, so the base's file describes other weights.
        write_json(folder / CONFIG, saved)
    with edited(folder / CONFIG) as config:
        text = config.get("text_config") or config
        levels = [config] if text is config else [config, text]
        config["architectures"] = saved.get("architectures") or config.get("architectures") or [type(model).__name__]
        text["vocab_size"] = trained.get_text_config().vocab_size
        is_untied = not model.all_tied_weights_keys or not getattr(trained, "tie_word_embeddings", True)
        ties_by_default = getattr(model.config_class, "tie_word_embeddings", False)
        for level in levels:
            for key in _ABOUT_THE_STORED_WEIGHTS:
                level.pop(key, None)
            if "vocab_size" in level:
                level["vocab_size"] = text["vocab_size"]
            if is_untied and level.get("tie_word_embeddings", ties_by_default):
                level["tie_word_embeddings"] = False
            if level.get("use_cache") is False:  # left over from the base model's training, and slow in a server
                level["use_cache"] = True
            _set_dtype(level, trained.dtype)
            _set_token_ids(level, {key: each for key, each in token_ids.items() if level is text or key in level})
            _add_the_older_rope_keys(level)


def update_generation_config(folder: Path, base: Path, stop_ids: list[int], token_ids: dict[str, int]) -> list[int]:
    """Returns every token that ends an answer. Settings that transformers would refuse to save stay as they are."""
    try:
        GenerationConfig.from_pretrained(base)
    except OSError:  # it has none, and transformers then reads config.json
        write_json(
            folder / GENERATION_CONFIG, GenerationConfig.from_model_config(read_json(base / CONFIG)).to_diff_dict()
        )
    with edited(folder / GENERATION_CONFIG) as config:
        ends = _as_list(config.get("eos_token_id"))
        if not set(stop_ids) <= set(ends):
            config["eos_token_id"] = ends = list(dict.fromkeys(stop_ids + ends))
            config.pop("_from_model_config", None)  # transformers 4 may otherwise take config.json's instead
        config |= {key: each for key, each in token_ids.items() if key != "eos_token_id"}
    return ends


def _set_dtype(config: Json, dtype: Any) -> None:
    if dtype is None:
        return
    name = str(dtype).removeprefix("torch.")
    if config.get("dtype", config.get("torch_dtype")) != name:
        config["torch_dtype"] = name  # every version reads this one
        if "dtype" in config:
            config["dtype"] = name


def _set_token_ids(config: Json, token_ids: dict[str, int]) -> None:
    for key, token_id in token_ids.items():
        if not isinstance(known := config.get(key), list):
            config[key] = token_id
        elif token_id not in known:
            config[key] = [token_id, *known]


def _add_the_older_rope_keys(config: Json) -> None:
    """transformers 5 saves rope_parameters alone. Version 4 and Ollama skip that key, and take their defaults."""
    rope = dict(config.get("rope_parameters") or {})
    older = {}
    if "full_attention" in rope:  # a set for each kind of layer
        if not str(config.get("model_type")).startswith(_ROPE_BY_LAYER_IN_VERSION_4):
            return  # a newer model would take the older keys for all its layers, or refuse them
        older["rope_local_base_freq"] = (rope.get("sliding_attention") or {}).get("rope_theta")
        rope = dict(rope["full_attention"] or {})
    theta, fraction = rope.pop("rope_theta", None), rope.pop("partial_rotary_factor", None)
    if str(config.get("model_type")).startswith("gpt_neox"):
        older |= {"rotary_emb_base": theta, "rotary_pct": fraction}
    older |= {"rope_theta": theta, "partial_rotary_factor": fraction}
    kind = rope.get("rope_type", "default")
    if config.get("model_type") == "phi3" and kind == "longrope":  # which refuses any other key
        older["rope_scaling"] = {"type": kind} | {key: rope[key] for key in ("short_factor", "long_factor")}
    elif kind != "default" or "mrope_section" in rope:
        older["rope_scaling"] = {"type": kind} | rope
    config |= {key: value for key, value in older.items() if value is not None and config.get(key) is None}


def _as_list(token_ids: int | list[int] | None) -> list[int]:
    return [token_ids] if isinstance(token_ids, int) else list(token_ids or [])
