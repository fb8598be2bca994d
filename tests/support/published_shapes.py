"""Models' configs, written from the shapes that their makers published, each with its published parameter count."""

import json

from finetune_api.status.facts import Facts, Shape


def _llama(hidden, inner, layers, heads, key_heads, vocabulary, positions, **more):
    return {
        "model_type": "llama",
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": positions,
        "tie_word_embeddings": False,
        **more,
    }


_MISTRAL = {"model_type": "mistral", "sliding_window": None}
_MIXTRAL = {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
_GEMMA = {"hidden_size": 5376, "intermediate_size": 21504, "num_hidden_layers": 62, "num_attention_heads": 32}
_GEMMA |= {"num_key_value_heads": 16, "head_dim": 128, "sliding_window": 1024}
_SIGLIP = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
_SIGLIP |= {"image_size": 896, "patch_size": 14, "vision_use_head": False}
_QWEN3 = {"intermediate_size": 12288, "num_hidden_layers": 36, "num_key_value_heads": 8}
_QWEN_TOWER = {"out_hidden_size": 4096}
SHAPES = {
    "Llama-3.2-1B": (_llama(2048, 8192, 16, 32, 8, 128256, 131072, tie_word_embeddings=True), 1_235_814_400),
    "Llama-3.1-8B": (_llama(4096, 14336, 32, 32, 8, 128256, 131072), 8_030_261_248),
    "Llama-3.1-70B": (_llama(8192, 28672, 80, 64, 8, 128256, 131072), 70_553_706_496),
    "Llama-2-7b": (_llama(4096, 11008, 32, 32, 32, 32000, 4096), 6_738_415_616),
    "Llama-2-70b": (_llama(8192, 28672, 80, 64, 8, 32000, 4096), 68_976_648_192),
    "CodeLlama-70b": (_llama(8192, 28672, 80, 64, 8, 32016, 16384), 68_976_910_336),
    "Mistral-7B": (_llama(4096, 14336, 32, 32, 8, 32768, 32768, **_MISTRAL), 7_248_023_552),
    "Mixtral-8x7B": (_llama(4096, 14336, 32, 32, 8, 32000, 32768, **_MIXTRAL), 46_702_792_704),
    "gpt2": ({"model_type": "gpt2", "n_embd": 768, "n_layer": 12, "n_head": 12, "vocab_size": 50257}, 124_439_808),
    "gpt-oss-20b": ({"model_type": "gpt_oss", "num_hidden_layers": 24, "num_local_experts": 32}, 20_914_757_184),
    "gemma-3-27b": ({"model_type": "gemma3", "text_config": _GEMMA, "vision_config": _SIGLIP}, 27_432_406_640),
    "Qwen3-VL-8B": ({"model_type": "qwen3_vl", "text_config": _QWEN3, "vision_config": _QWEN_TOWER}, 8_767_123_696),
    # Less its layer that predicts a second token, which is not loaded.
    "Qwen3.5-9B": ({"model_type": "qwen3_5", "vision_config": _QWEN_TOWER}, 9_409_813_744),
}


def write_config(folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(SHAPES[name][0]))
    return folder


def llama_facts(name, spec):
    """Worked out by hand, for the default adapter and rows of full length."""
    config, parameters = SHAPES[name]
    hidden, inner, layers = config["hidden_size"], config["intermediate_size"], config["num_hidden_layers"]
    key = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    linear, sides = hidden * (2 * hidden + 2 * key + 3 * inner), 9 * hidden + 2 * key + 3 * inner
    shape = Shape(
        vocabulary=config["vocab_size"],
        tied=config["tie_word_embeddings"],
        heads=config["num_attention_heads"],
        attention="paddingFree",
        activations_per_token=2 * hidden + 2 * key + 3 * inner,
        cached=2 * key,
        norms=2 * hidden,
        inputs=3 * hidden + inner,
        adapter_inputs=6 * hidden + inner if spec.lora else 0,
        adapter_shared_inputs=3 * hidden + inner if spec.lora else 0,
        linear_sides=layers * sides,
        quantizable=layers * linear,
        active=layers * (linear + 2 * hidden) + config["vocab_size"] * hidden,
        largest_layer=linear + 2 * hidden,
    )
    return Facts(
        parameters=parameters,
        trainable_parameters=spec.lora.r * layers * sides if spec.lora else parameters,
        layers=layers,
        hidden_size=hidden,
        shape=shape,
        download_bytes=0,
        rows=0,
        tokens=0,
        longest_row=spec.dataset.max_length or 2048,
        global_batch_size=spec.global_batch_size,
        total_steps=spec.training.max_steps or 0,
    )
