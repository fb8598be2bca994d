"""Tiny random copies of the model families that people tune, each of its real class and with a real chat template."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from finetune_trainer.models.structure import is_within, towers_of
from tests.support import processors
from tests.support.chat_templates import tokenizer_for

PROCESSOR_FILE = "processor_config.json"
_TEXT = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "head_dim": 8}
_TEXT |= {"num_key_value_heads": 2, "max_position_embeddings": 2048, "initializer_range": 0.1, "pad_token_id": None}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
_TOWER = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
_PATCHES = _TOWER | {"image_size": 28, "patch_size": 14}
_QWEN_TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2, "out_hidden_size": 32}
_QWEN_TOWER |= {"num_position_embeddings": 16}
_QWEN_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1], "mrope_interleaved": True}
_QWEN3_5 = {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "rope_parameters": _QWEN_ROPE | {"partial_rotary_factor": 0.25},
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
}
_SLIDING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16}
_PER_LAYER_INPUTS = {"vocab_size_per_layer_input": 400, "hidden_size_per_layer_input": 8}
_GEMMA_3N_SOUND = {"hidden_size": 16, "conf_num_hidden_layers": 1, "conf_num_attention_heads": 2}
_GEMMA_3N_SOUND |= {"vocab_offset": 390, "vocab_size": 10}


@dataclass(frozen=True)
class Family:
    model_type: str
    template: str
    text: dict = field(default_factory=dict)
    vision: dict | None = None
    outer: dict = field(default_factory=dict)
    processor: Callable | None = (
        None  # from a tokenizer, to which it adds its tokens, and with their ids for the config
    )

    @property
    def auto_class(self):
        return AutoModelForImageTextToText if self.vision else AutoModelForCausalLM

    def build(self, folder):
        tokenizer = copy.deepcopy(tokenizer_for(self.template))
        processor, token_ids = self.processor(tokenizer) if self.processor else (tokenizer, {})
        text = _TEXT | {"vocab_size": 400, "bos_token_id": tokenizer.bos_token_id}
        text |= {"eos_token_id": tokenizer.eos_token_id} | self.text
        parts = {"text_config": text, "vision_config": self.vision, **self.outer, **token_ids}
        fields = copy.deepcopy(parts if self.vision else text)
        torch.manual_seed(0)
        model = self.auto_class.from_config(AutoConfig.for_model(self.model_type, **fields))
        for name, weight in model.named_parameters():
            if weight.ndim > 1 and is_within(name, towers_of(model)):  # some start at 0, and would show no image
                torch.nn.init.normal_(weight, std=weight[0].numel() ** -0.5)
            if name.endswith("correct_output_scale"):  # at 0, Gemma 3n's inputs for each layer would get no gradient
                torch.nn.init.ones_(weight)
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
        return folder


FAMILIES = {
    "Llama 3": Family("llama", "llama3"),
    "Llama 4": Family(
        "llama4",
        "llama3",
        {"num_local_experts": 4, "intermediate_size_mlp": 48, "no_rope_layer_interval": 2},
        _PATCHES
        | {"vision_output_dim": 24, "projector_input_dim": 24, "projector_output_dim": 24}
        | {"intermediate_size": 64},
        processor=processors.llama4,
    ),
    "Qwen3": Family("qwen3", "qwen3"),
    "Qwen3 MoE": Family("qwen3_moe", "qwen3", _EXPERTS | {"num_experts": 4}),
    "Qwen3-VL": Family(
        "qwen3_vl",
        "qwen3_vl",
        {"rope_parameters": _QWEN_ROPE},
        _QWEN_TOWER | {"deepstack_visual_indexes": [0]},
        processor=processors.qwen,
    ),
    "Qwen3.5": Family("qwen3_5", "qwen3_5_think", _QWEN3_5, _QWEN_TOWER, processor=processors.qwen),
    "Qwen3.5 MoE": Family(
        "qwen3_5_moe",
        "qwen3_5_think",
        _QWEN3_5 | _EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 16},
        _QWEN_TOWER,
        processor=processors.qwen,
    ),
    "Gemma 3": Family("gemma3", "gemma3", _SLIDING, _PATCHES, {"mm_tokens_per_image": 4}, processors.gemma3),
    "Gemma 3n": Family(
        "gemma3n",
        "gemma3",
        _SLIDING | _PER_LAYER_INPUTS | {"num_kv_shared_layers": 0, "laurel_rank": 4, "pad_token_id": 0},
        {"model_args": {"channel_multiplier": 0.01}, "vocab_offset": 380, "vocab_size": 10},
        {"audio_config": _GEMMA_3N_SOUND, "vision_soft_tokens_per_image": 256},
        processors.gemma3n,
    ),
    "Gemma 4": Family(
        "gemma4",
        "gemma4",
        _SLIDING | _PER_LAYER_INPUTS | {"global_head_dim": 8, "pad_token_id": 0},
        _TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 64},
        processor=processors.gemma4,
    ),
    "Mistral 3": Family(
        "mistral3",
        "mistral_medium_3_5",
        {"model_type": "mistral", "max_position_embeddings": 8192},
        _PATCHES | {"head_dim": 8, "image_size": 56},
        processor=processors.mistral,
    ),
    "Mixtral": Family("mixtral", "llama3", {"num_local_experts": 4}),
    "gpt-oss": Family("gpt_oss", "gptoss", _SLIDING | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "Phi-4": Family("phi3", "phi4"),
    "Granite 4": Family(
        "granitemoehybrid",
        "llama3",
        {"layer_types": ["mamba", "attention"], "num_local_experts": 4, "shared_intermediate_size": 16}
        | {"mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 16, "logits_scaling": 2.0},
    ),
    "GLM-4.5": Family("glm4_moe", "glm4moe", _EXPERTS | {"n_routed_experts": 4}),
    "DeepSeek-V3": Family(
        "deepseek_v3",
        "deepseekv3",
        _EXPERTS
        | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1, "num_key_value_heads": 4}
        | dict.fromkeys(("kv_lora_rank", "q_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"), 8),
    ),
    "Nemotron-H": Family(
        "nemotron_h",
        "llama3",
        {"layers_block_type": ["mamba", "attention", "mlp"], "num_hidden_layers": 3, "n_groups": 1}
        | {"mamba_num_heads": 4, "mamba_head_dim": 16, "ssm_state_size": 8, "chunk_size": 16},
    ),
    "LFM2": Family("lfm2", "lfm2", {"layer_types": ["conv", "full_attention"]}),
    "OLMo 3": Family("olmo3", "olmo3_instruct", _SLIDING),
}
