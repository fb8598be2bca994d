"""The adapter's configuration."""

import torch
from peft import LoraConfig
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from finetune_api.reasons import JobError, Reason
from finetune_api.spec.tuning import Lora
from finetune_api.spec_errors import did_you_mean


def lora_config(lora: Lora, model: PreTrainedModel, *, train_embeddings: bool) -> LoraConfig:
    options = {}
    if train_embeddings:
        embeddings = (model.get_input_embeddings(), model.get_output_embeddings())
        names = [name.rpartition(".")[2] for name, module in model.named_modules() if module in embeddings]
        options = {"modules_to_save": names, "ensure_weight_tying": embeddings[0].weight is embeddings[1].weight}
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.r,
        lora_alpha=int(lora.alpha) if lora.alpha == int(lora.alpha) else lora.alpha,  # servers expect a whole number
        lora_dropout=lora.dropout,
        target_modules="all-linear" if lora.target_modules == ["all-linear"] else list(lora.target_modules),
        **options,
    )


def check_target_modules(lora: Lora, model: PreTrainedModel) -> None:
    """PEFT is content if any one name matches, so a misspelt one would go untrained without a word."""
    if lora.target_modules == ["all-linear"]:
        return
    output = model.get_output_embeddings()
    kinds = (torch.nn.Linear, torch.nn.Embedding, Conv1D)
    paths = [name for name, module in model.named_modules() if isinstance(module, kinds) and module is not output]
    for target in lora.target_modules:
        if not any(path == target or path.endswith(f".{target}") for path in paths):
            valid = sorted({path.rpartition(".")[2] for path in paths})
            raise JobError(
                Reason.INVALID_SPEC,
                f"lora.targetModules: {target} is no layer of this model that can take an adapter."
                f"{did_you_mean(target, valid)} Valid: {', '.join(valid)}; or all-linear alone.",
            )
