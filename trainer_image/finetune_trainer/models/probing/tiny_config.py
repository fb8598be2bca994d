"""A model's config with the same layers and options, and so narrow that a CPU trains it in a moment."""

import re
from typing import Any

from finetune_api.base import Json

VOCABULARY = 512
_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "decoder_attention_heads", "attention_heads")
_KEPT_HEADS = 2
# These shrink in the same ratio, so a head keeps its size, on which rotary embeddings depend.
_WITH_THE_HEADS = (
    r"hidden_size|n_embd|d_model|embed_dim|dim|word_embed_proj_dim|lru_width|mamba_d_ssm"
    r"|.*n(um)?_.*heads?(_kv)?|.*_heads|(mamba_)?n_groups"
)
_AT_MOST = {
    r".*(intermediate_size(_mlp)?|ffn_dim|ffn_hidden_size|ff_dim|n_inner|d_ff|dff|mlp_dim|lora_rank)": 32,
    r"(num|n|moe_num)_(local_|routed_)?experts": 4,
    r"num_experts_per_tok(en)?|moe_(top_?)?k|top_k_experts|experts_per_token|num_selected_experts": 2,
    r"n_group|topk_group|num_expert_group": 1,
    r"(mamba_)?chunk_size|mamba_d_state|(ssm_)?state_size|hidden_size_per_layer_input": 16,
    r"(.*_)?vocab_size(_per_layer_input)?": VOCABULARY,
}


def tiny_config(config: Any) -> Any:
    """Shrinks the settings that have the usual names, so the result may still be too large, or inconsistent."""
    fields = config.to_dict()
    for level in (fields, fields.get("text_config") or {}):
        level.pop("quantization_config", None)
    small = _shrink(fields, 1)
    if str((tower := small.get("vision_config") or {}).get("architecture")).startswith("mobilenet"):  # one of timm's
        tower["model_args"] = (tower.get("model_args") or {}) | {"channel_multiplier": 0.01}
    if width := (fields.get("text_config") or {}).get("hidden_size"):
        _match_widths(fields, small, width, small["text_config"]["hidden_size"])
    return type(config).from_dict(small)


def _match_widths(fields: Json, small: Json, width: int, small_width: int) -> None:
    """A tower's output must stay as wide as the language model."""
    for name, value in fields.items():
        if isinstance(value, dict) and name != "text_config":
            _match_widths(value, small[name], width, small_width)
        elif name == "out_hidden_size" or (value == width and re.fullmatch(r".+_(hidden_size|dim)", str(name))):
            small[name] = small_width


def _shrink(fields: Json, ratio: float) -> Json:
    heads = next((fields[name] for name in _HEADS if isinstance(fields.get(name), int)), None)
    if heads:
        ratio = min(1, _KEPT_HEADS / heads)
    elif isinstance(width := fields.get("hidden_size"), int):  # it has no attention
        ratio = min(1, 128 / width)
    return {name: _value(str(name), value, ratio) for name, value in fields.items()}


def _value(name: str, value: Any, ratio: float) -> Any:
    if isinstance(value, dict):
        return _shrink(value, ratio)
    if isinstance(value, list):
        return [_value(name, each, ratio) for each in value]
    if type(value) is not int or value <= 0:
        return value
    if re.fullmatch(r".*token_(id|index)", name):
        return value if value < VOCABULARY else VOCABULARY - 1 - value % 64
    for pattern, most in _AT_MOST.items():
        if re.fullmatch(pattern, name):
            return min(value, most)
    if not re.fullmatch(_WITH_THE_HEADS, name):
        return value
    small = max(1, round(value * ratio))
    return small if small < 32 else -(-small // 4) * 4  # torch's grouped products take rows of whole 16 bytes
