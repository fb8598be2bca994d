"""Settings of a built model that change its speed and memory, and no loss."""

from typing import Any

import torch
from peft.tuners.lora import LoraLayer

from finetune_trainer.tuning.shape import layers_of


def recompute_only(model: torch.nn.Module, count: int) -> None:
    """The first layers, whose activations would be held the longest."""
    for layer in layers_of(model)[count:]:
        if hasattr(layer, "gradient_checkpointing"):
            layer.gradient_checkpointing = False


def leave_casts_to_autocast(model: torch.nn.Module) -> None:
    """PEFT would cast each adapter's input to fp32, autocast would cast it back, and the copy would be kept."""
    for module in model.modules():
        if isinstance(module, LoraLayer) and not module.lora_variant and type(module.base_layer) is torch.nn.Linear:
            module.cast_input_dtype_enabled = False


def keep_frozen_weights_from_ddp(model: torch.nn.Module) -> None:
    """It would broadcast them, though every rank has read the same files."""
    frozen = [name for name, weight in model.named_parameters() if not weight.requires_grad]
    model._ddp_params_and_buffers_to_ignore = [*frozen, *getattr(model, "_ddp_params_and_buffers_to_ignore", [])]


def compile_pointwise_parts(model: torch.nn.Module) -> None:
    """Normalizations and dense MLPs, where fusing pays most. All layers share one compilation, for any length."""
    torch._dynamo.config.suppress_errors = True  # what will not compile runs as it is
    for layer in layers_of(model):
        for name, module in layer.named_children():
            if "Norm" in type(module).__name__ or (name == "mlp" and not _routes(module)):
                module.compile(dynamic=True)


def _routes(module: Any) -> bool:
    return hasattr(module, "experts")
