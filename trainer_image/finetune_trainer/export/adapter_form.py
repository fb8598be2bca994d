"""The form of a delivered adapter: one that servers read alike, as far as it has one.

vLLM and llama.cpp read only `r` and `lora_alpha` of an adapter's config, and of its tensors only pairs of A and B.
"""

import math
from pathlib import Path
from typing import Any

import torch
from peft.utils.other import get_pattern_key
from safetensors.torch import load_file, save_file

from finetune_api.base import Json
from finetune_trainer.models.adapters.targets import matches
from finetune_trainer.run.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from finetune_trainer.runtime.files import edited

PEFT_PREFIX = "base_model.model."  # of each tensor's name, before the layer's path
VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # what --max-lora-rank may be


def largest_rank(config: Json) -> int:
    return int(max([config.get("r", 1), *(config.get("rank_pattern") or {}).values()]))


def scale_of(config: Json, path: str = "") -> float:
    """What the adapter's product is multiplied by, in the layer at `path`."""
    ranks, alphas = config.get("rank_pattern") or {}, config.get("alpha_pattern") or {}
    rank: Any = ranks.get(get_pattern_key(ranks, path), config["r"])
    alpha: Any = alphas.get(get_pattern_key(alphas, path), config["lora_alpha"])
    return float(alpha / (math.sqrt(rank) if config.get("use_rslora") else rank))


def make_plain(folder: Path) -> None:
    """Rewrites the adapter with one rank and one scale, alpha / r. Its product stays the same."""
    with edited(folder / ADAPTER_CONFIG) as config:
        has_patterns = config.get("rank_pattern") or config.get("alpha_pattern")
        if not (has_patterns or config.get("use_rslora")) or (has_patterns and config.get("target_parameters")):
            return  # the ranks of all experts are interleaved in one tensor, and such an adapter is merged
        rank, scale = largest_rank(config), scale_of(config)
        if has_patterns:
            tensors = load_file(folder / ADAPTER_WEIGHTS)
            tensors = {name: _with_one_rank_and_scale(name, each, config, rank) for name, each in tensors.items()}
            save_file(tensors, folder / ADAPTER_WEIGHTS, metadata={"format": "pt"})
        alpha = int(scale * rank) if (scale * rank).is_integer() else scale * rank
        config |= {"r": rank, "lora_alpha": alpha, "use_rslora": False, "rank_pattern": {}, "alpha_pattern": {}}


def _with_one_rank_and_scale(name: str, tensor: torch.Tensor, config: Json, rank: int) -> torch.Tensor:
    """Zeros fill a lower rank up, and B takes what the layer's own scale differs by."""
    path, _, part = name.removeprefix(PEFT_PREFIX).partition(".lora_")
    if part in ("A.weight", "embedding_A"):
        return torch.cat([tensor, tensor.new_zeros(rank - len(tensor), *tensor.shape[1:])])
    if part in ("B.weight", "embedding_B", "B.bias"):
        tensor = tensor.float() * (scale_of(config, path) / scale_of(config))
    if part in ("B.weight", "embedding_B"):
        return torch.cat([tensor, tensor.new_zeros(len(tensor), rank - tensor.shape[1], *tensor.shape[2:])], dim=1)
    return tensor


def why_servers_need_it_merged(
    config: Json, embedding_paths: list[str], *, is_quantized: bool, is_for_text_alone: bool
) -> str | None:
    """What about an adapter makes a server refuse it, or give other answers than scored. It follows "The adapter"."""
    targets = config.get("target_modules") or []
    causes = {
        "was made for the text model alone, and has other names than the whole model's layers": is_for_text_alone,
        "holds whole layers": config.get("modules_to_save"),
        "holds the embeddings of tokens that the base model never trained": config.get("trainable_token_indices"),
        "uses DoRA": config.get("use_dora"),
        "holds biases": config.get("lora_bias") or config.get("bias", "none") != "none",
        "changes the experts": config.get("target_parameters"),
        "changes the embeddings": any(matches(targets, path) for path in embedding_paths),
        f"has a rank above {VLLM_RANKS[-1]}": largest_rank(config) > VLLM_RANKS[-1],
        "fits the base model only as bitsandbytes quantizes it": is_quantized,
    }
    return next((cause for cause, applies in causes.items() if applies), None)
