"""Reads off a model's skeleton what decides its memory and its speed."""

from collections.abc import Iterable
from typing import Any

import torch
from peft.tuners.lora import LoraLayer, ParamWrapper
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from finetune_api.status.facts import Shape
from finetune_trainer.models.attention import can_go_padding_free
from finetune_trainer.models.joined_rows import has_dropout
from finetune_trainer.models.sink_attention import can_attend_in_blocks
from finetune_trainer.models.structure import count_parameters, layers_of
from finetune_trainer.patches.transformers import attention_of

_TOP_K = ("num_experts_per_tok", "moe_topk", "moe_k", "top_k_experts")
_ATTENTION_DROPOUT = ("attention_dropout", "attn_pdrop", "attention_probs_dropout_prob")
# Maps of one module that read the same input.
_SIBLINGS = ({"q_proj", "k_proj", "v_proj"}, {"gate_proj", "up_proj"}, {"w1", "w3"})


def shape_of(skeleton: PreTrainedModel) -> Shape:
    """The model's sizes for the plan, less its activations, which are measured once the rows' length is known."""
    config, layers = skeleton.config.get_text_config(), layers_of(skeleton) or [skeleton]
    embedding, head = skeleton.get_input_embeddings(), skeleton.get_output_embeddings()
    vocabulary, hidden = head.weight.shape if hasattr(head, "weight") else (0, 0)
    heads = _first(config, "num_attention_heads") or 0
    head_size = _first(config, "head_dim") or hidden // max(1, heads)
    query, key = heads * head_size, (_first(config, "num_key_value_heads") or heads) * head_size

    maps = {name: sides for name, module in torch.nn.ModuleList(layers).named_modules() if (sides := _sides(module))}
    experts = [each for layer in layers for each in layer.parameters() if each.ndim == 3 and min(each.shape[1:]) > 8]
    chosen = _first(config, *_TOP_K) or 1
    expert_inputs = sum(min(each.shape[1:]) for each in experts[1::2]) * chosen
    idle = sum(each.numel() // len(each) * max(0, len(each) - chosen) for each in experts)
    balances_experts = hasattr(config, "output_router_logits") and bool(getattr(config, "router_aux_loss_coef", 0))
    return Shape(
        vocabulary=vocabulary,
        tied=getattr(head, "weight", None) is getattr(embedding, "weight", 0),
        heads=heads,
        attention=_attention(skeleton),
        attends_in_blocks=can_attend_in_blocks(skeleton) or None,
        attention_dropout=bool(_first(config, *_ATTENTION_DROPOUT)),
        has_dropout=has_dropout(skeleton) or None,
        activations_per_token=0,
        cached=2 * key,
        cannot_recompute=not skeleton.supports_gradient_checkpointing or None,
        balances_experts=balances_experts or None,
        norms=_norm_width(layers, query, key) // len(layers),
        inputs=(_read_once((name, sides[0]) for name, sides in maps.items()) + expert_inputs) // len(layers),
        linear_sides=sum(map(sum, maps.values())) + sum(len(each) * sum(each.shape[1:]) for each in experts),
        quantizable=sum(inputs * outputs for inputs, outputs in maps.values()),  # bitsandbytes leaves fused experts
        active=sum(map(count_parameters, layers)) - idle + vocabulary * hidden,
        largest_layer=max(map(count_parameters, layers)),
    )


def with_adapters(shape: Shape, adapted: torch.nn.Module, *, trains_embeddings: bool) -> Shape:
    # DoRA rescales each adapted layer's output, and keeps the base's, the adapter's and their sum for that.
    rescaled = sum(each.out_features for each in adapted.modules() if getattr(each, "lora_magnitude_vector", None))
    adapters = [(name, each.in_features or 0) for name, each in adapted.named_modules() if isinstance(each, LoraLayer)]
    layers = max(1, len(layers_of(adapted)))
    rebuilt = sum(each.get_param().numel() for each in adapted.modules() if isinstance(each, ParamWrapper))
    widths = {
        "rebuilt": rebuilt // layers or None,
        "activations_per_token": shape.activations_per_token + 3 * rescaled // layers,
        "adapter_inputs": sum(width for _, width in adapters) // layers,
        "adapter_shared_inputs": _read_once(adapters) // layers,
    }
    return shape.model_copy(update=widths | {"trains_embeddings": trains_embeddings})


def _first(config: Any, *names: str) -> Any:
    """The value of the first of those settings that the config has. Where layers differ, the largest."""
    configs = config.per_layer_config if getattr(config, "is_heterogeneous", False) else [config]
    for name in names:
        values = [getattr(each, name, None) for each in configs]
        if found := [value for each in values for value in (each if isinstance(each, list) else [each]) if value]:
            return max(found)
    return None


def _sides(module: torch.nn.Module) -> tuple[int, int] | None:
    """A linear map's inputs and outputs."""
    if isinstance(module, torch.nn.Linear):
        return module.in_features, module.out_features
    return (module.nx, module.nf) if isinstance(module, Conv1D) else None


def _read_once(maps: Iterable[tuple[str, int]]) -> int:
    inputs = {}
    for path, width in maps:
        parent, _, name = path.rpartition(".")
        inputs[parent, next((min(group) for group in _SIBLINGS if name in group), name)] = width
    return sum(inputs.values())


def _norm_width(layers: list[torch.nn.Module], query: int, key: int) -> int:
    total = 0
    for path, module in torch.nn.ModuleList(layers).named_modules():
        if "Norm" in type(module).__name__ and hasattr(module, "weight") and module.weight is not None:
            # One small weight serves every head.
            total += {"q_norm": query, "k_norm": key}.get(path.rpartition(".")[2], module.weight.numel())
    return total


def _attention(skeleton: PreTrainedModel) -> Any:
    if can_go_padding_free(skeleton):
        return "paddingFree"
    return "eager" if attention_of(skeleton.config.get_text_config()) == "eager" else "fused"
