"""Builds the model: a skeleton with no weights for prepare's checks, or the real one."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig, PreTrainedModel
from transformers.utils import is_flash_attn_2_available

from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_trainer.inputs.model_files import is_weights
from finetune_trainer.models.loading.classes import AUTO_CLASSES, MODEL_MAPPINGS
from finetune_trainer.models.loading.config import as_invalid_model, load_config
from finetune_trainer.models.loading.quantized_layers import quantization_config
from finetune_trainer.models.loading.stored_quantization import KEPT_QUANTIZED, dequantized, shapes_in, tensors_in
from finetune_trainer.models.loading.towers import expose_base_model, freeze_towers
from finetune_trainer.patches.bitsandbytes import set_up_quantized_layers, sharding_4bit_weights
from finetune_trainer.patches.peft import patch_trainable_tokens
from finetune_trainer.patches.transformers import forget_unused_renamings
from finetune_trainer.run.records import AutoClass, RunRecord

# A context in which those weights are whole, and can be changed.
Gathered = Callable[[list[Any]], AbstractContextManager[Any]]


def build_skeleton(spec: JobSpec, folder: Path, auto_class: AutoClass) -> PreTrainedModel:
    """The model's modules with no weights, so that any size takes a moment and no memory."""
    config = load_config(spec, folder)
    with as_invalid_model(spec), torch.device("meta"):
        model: PreTrainedModel = AUTO_CLASSES[auto_class].from_config(
            config, trust_remote_code=spec.model.trust_remote_code, attn_implementation=None
        )
        if model.get_output_embeddings() is None:
            raise ValueError(f"{type(model).__name__} names no output layer.")
    return model


def load_model(
    spec: JobSpec,
    folder: Path,
    record: RunRecord,
    *,
    padding_free: bool = False,
    split: bool = False,  # over the ranks, as ZeRO-3 has it
    dtype: torch.dtype,
    device: str,
    gathered: Gathered,
) -> PreTrainedModel:
    """The run's base model with its weights, its added tokens and its end tokens, and with no adapter."""
    patch_trainable_tokens()
    tokens = record.tokenizer
    options: dict[str, Any] = {
        "attn_implementation": _attention(spec, padding_free),
        "use_kernels": False,
        "dtype": dtype,
    }
    options |= {"trust_remote_code": spec.model.trust_remote_code, "output_loading_info": True}
    stored_as = record.facts.stored_as
    is_quantized = stored_as in KEPT_QUANTIZED or spec.model.quantization != "none"
    if is_quantized and stored_as not in KEPT_QUANTIZED:
        options["quantization_config"] = quantization_config(spec.model.quantization, dtype)
    # ZeRO-3 takes no map, and loads to the current device.
    if not split and (is_quantized or spec.compute.device.runs_cuda):
        options["device_map"] = {"": device}
    with sharding_4bit_weights(dtype) if split and is_quantized else nullcontext():
        if stored_as and stored_as not in KEPT_QUANTIZED:
            # Of weights that ZeRO-3 splits as they load, only the first rank's values count.
            shapes_only = split and not is_quantized and torch.distributed.get_rank() > 0
            del options["trust_remote_code"]
            config, weights = _dequantized(spec, folder, record, dtype, shapes_only)
            own = MODEL_MAPPINGS[record.auto_class][type(config)]
            model, loading = own.from_pretrained(None, config=config, state_dict=weights, **options)
            with suppress(OSError):  # it has none
                model.generation_config = GenerationConfig.from_pretrained(folder)
        else:
            model, loading = AUTO_CLASSES[record.auto_class].from_pretrained(folder, **options)
    if missing := sorted(loading["missing_keys"]):
        raise JobError(
            Reason.INVALID_MODEL,
            f"model.uri: {spec.model.uri} lacks {len(missing)} of its weights, such as {missing[0]}, which would start "
            "from noise. Name a whole causal language model.",
        )
    set_up_quantized_layers(model, dtype)
    if tokens.added_ids:
        grow_embeddings(model, tokens.added_ids)
        _init_with_mean(model, tokens.added_ids, gathered)
    forget_unused_renamings(model)
    expose_base_model(model)
    if record.trains_language_model_only:
        freeze_towers(model)
    make_generation_config_saveable(model)
    ends = model.generation_config.eos_token_id
    ends = [ends] if isinstance(ends, int) else list(ends or [])
    model.generation_config.eos_token_id = list(dict.fromkeys(tokens.stop_ids + ends))
    return model


def _dequantized(spec: JobSpec, folder: Path, record: RunRecord, dtype: torch.dtype, shapes_only: bool) -> Any:
    """The config and plain weights. transformers would neither shard them as they load, nor quantize them anew."""
    config, files = load_config(spec, folder), [folder / name for name in record.model.files if is_weights(name)]
    shapes = {name: each for file in files for name, each in shapes_in(file).items()}
    tensors = shapes.items() if shapes_only else (each for file in files for each in tensors_in(file))
    weights = dict(dequantized(config, shapes, tensors, dtype))
    for level in (config, config.get_text_config()):
        vars(level).pop("quantization_config", None)
    return config, weights


def _attention(spec: JobSpec, padding_free: bool) -> str | None:
    """The attention to load with. None is sdpa or else eager, whatever kernel of the Hub config.json names."""
    wanted = spec.compute.attention
    if padding_free:
        return "sdpa"
    if wanted == "flash":  # without that package transformers would turn to the Hub; sdpa has torch's own flash kernel
        return "flash_attention_2" if is_flash_attn_2_available() else None
    return None if wanted == "auto" else wanted


def make_generation_config_saveable(model: PreTrainedModel) -> None:
    """Drops settings that transformers loads but refuses to save, such as a temperature without do_sample.

    The delivered generation_config.json is the base model's own file, so nothing is lost with them.
    """
    try:
        model.generation_config.validate(strict=True)
    except ValueError:
        model.generation_config = GenerationConfig(eos_token_id=model.generation_config.eos_token_id)


def grow_embeddings(model: PreTrainedModel, added_ids: list[int]) -> None:
    if max(added_ids) >= model.config.get_text_config().vocab_size:
        model.resize_token_embeddings(max(added_ids) + 1, mean_resizing=False)


def _init_with_mean(model: PreTrainedModel, added_ids: list[int], gathered: Gathered) -> None:
    """Sets the added tokens' rows to the others' mean. transformers' random ones would differ on each layout."""
    layers = (model.get_input_embeddings(), model.get_output_embeddings())
    weights = list({id(each): each for layer in layers for each in layer.parameters()}.values())
    with gathered(weights), torch.no_grad():
        for weight in weights:
            weight[added_ids] = weight[: min(added_ids)].float().mean(dim=0).to(weight.dtype)
