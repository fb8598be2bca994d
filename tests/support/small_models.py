"""A random model of any architecture, small enough to build in a test."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

SMALL = {
    **dict.fromkeys(("hidden_size", "word_embed_proj_dim", "ffn_dim"), 32),
    **dict.fromkeys(("num_attention_heads", "num_key_value_heads", "num_hidden_layers"), 4),
    **dict.fromkeys(("intermediate_size", "moe_intermediate_size", "shared_expert_intermediate_size"), 16),
    **dict.fromkeys(("head_dim", "q_lora_rank", "kv_lora_rank"), 8),
} | {"vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SMALL |= {"sliding_window": 6, "initializer_range": 0.2}


def small_model(model_type, **changes):
    stock = AutoConfig.for_model(model_type)
    sizes = {name: value for name, value in SMALL.items() if hasattr(stock, name)}
    if hasattr(stock, "qk_rope_head_dim"):
        del sizes["head_dim"]
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **sizes | changes), dtype=torch.float32)
