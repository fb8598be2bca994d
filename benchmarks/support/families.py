"""Today's families at a size whose activations outweigh the libraries, with their real classes and processors."""

from dataclasses import replace

from tests.support.families import FAMILIES

_TEXT = {"hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": 8, "num_attention_heads": 8}
_TEXT |= {"head_dim": 64, "vocab_size": 16000, "max_position_embeddings": 8192, "initializer_range": 0.02}
_LINEAR = {"linear_key_head_dim": 64, "linear_value_head_dim": 64, "linear_num_key_heads": 4}
_LINEAR |= {"linear_num_value_heads": 8, "layer_types": [*["linear_attention"] * 3, "full_attention"] * 2}
_MAMBA = {"mamba_n_heads": 16, "mamba_d_state": 64, "mamba_chunk_size": 128, "shared_intermediate_size": 512}
_MAMBA |= {"layer_types": [*["mamba"] * 3, "attention"] * 2, "intermediate_size": 256}
_SLIDING = {"layer_types": ["sliding_attention", "full_attention"] * 4, "sliding_window": 128}
_TOWER = {"hidden_size": 384, "intermediate_size": 1536}
_QWEN_TOWER = _TOWER | {"depth": 4, "num_heads": 6, "out_hidden_size": 512}
_NEMOTRON = {"layers_block_type": ["mamba", "mlp", "mamba", "attention"] * 2, "mamba_num_heads": 16}
_NEMOTRON |= {"mamba_head_dim": 64, "ssm_state_size": 64, "chunk_size": 64}


def _enlarged(name: str, text: dict, vision: dict | None = None):
    family = FAMILIES[name]
    return replace(family, text=family.text | _TEXT | text, vision=vision and family.vision | vision)


ENLARGED = {
    "qwen3.5": _enlarged("Qwen3.5", _LINEAR, _QWEN_TOWER),
    "granite-4": _enlarged("Granite 4", _MAMBA),
    "nemotron-h": _enlarged("Nemotron-H", _NEMOTRON),
    "lfm2": _enlarged("LFM2", {"layer_types": ["conv", "conv", "full_attention", "conv"] * 2}),
    "gpt-oss": _enlarged("gpt-oss", _SLIDING | {"intermediate_size": 512, "num_local_experts": 8}),
    "qwen3-vl": _enlarged("Qwen3-VL", {}, _QWEN_TOWER),
}
