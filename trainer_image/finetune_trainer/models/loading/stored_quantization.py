"""Reads a model's files of weights, and makes plain weights of those that are stored quantized."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers.modeling_utils import load_state_dict

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.status.facts import StoredQuantization

Tensors = Iterable[tuple[str, torch.Tensor]]
KEPT_QUANTIZED = ("4bit", "8bit")  # bitsandbytes', which train as they are stored

# What is added to a weight's name for each of the tensors that it is stored as.
_ENDINGS = {
    "mxfp4": r"(.*)(_blocks|_scales)",
    "fp8": r"(.*)(_scale_inv)",
    "4bit": r"(.*\.weight)\.((?:nested_)?(?:absmax|quant_map)|quant_state\.\w+)",
    "8bit": r"(.*\.)(SCB|weight_format)",
}
_FOR_INFERENCE = r".*activation_scale"


def settings_of(config: Any) -> Json:
    found = getattr(config, "quantization_config", None) or getattr(
        config.get_text_config(), "quantization_config", None
    )
    return dict(found or {})


def stored_quantization(config: Any) -> StoredQuantization | None:
    settings = settings_of(config)
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "4bit" if settings.get("load_in_4bit") else "8bit"
    return settings["quant_method"] if settings.get("quant_method") in ("mxfp4", "fp8") else None


def check_stored_quantization(spec: JobSpec, config: Any) -> None:
    kind, subject = stored_quantization(config), f"model.uri: {spec.model.uri}"
    if not kind and (settings := settings_of(config)):
        raise JobError(
            Reason.INVALID_MODEL,
            f"{subject} is stored quantized by {str(settings.get('quant_method', 'an unnamed method'))[:40]}, and only "
            "mxfp4, fp8 and bitsandbytes can be read. Name the model that it was made from.",
        )
    if kind not in KEPT_QUANTIZED:
        if kind and type(config).__module__.partition(".")[0] != "transformers":
            raise JobError(
                Reason.INVALID_MODEL,
                f"{subject} is stored in {kind}, which cannot be read into a model's own code. Remove "
                "model.trustRemoteCode if transformers knows the model, or name the one that it was made from.",
            )
        return
    problem = None
    if not spec.lora:
        problem = "which cannot train. Add `lora: {}`"
    elif spec.model.quantization not in ("none", kind):
        problem = f"and model.quantization is {spec.model.quantization}. Remove that field"
    elif not spec.compute.device.runs_bitsandbytes:
        problem = f"which do not run on compute.accelerator {spec.compute.accelerator}. Use nvidia"
    if problem:
        message = f"{subject} holds bitsandbytes' {kind} weights, {problem}, or name the model that it was made from."
        raise JobError(Reason.INVALID_SPEC, message)


def plain_names(config: Any, names: Iterable[str]) -> list[str]:
    return list(_parts_of_each_weight(stored_quantization(config), names))


def dequantized(config: Any, names: Iterable[str], tensors: Tensors, dtype: torch.dtype) -> Iterator[tuple[str, Any]]:
    """Yields each plain weight as soon as its last part has come. `names` are those of all the tensors."""
    if not (kind := stored_quantization(config)):
        yield from tensors
        return
    parts_of, waiting = _parts_of_each_weight(kind, names), {}
    weights = {name: weight for weight, parts in parts_of.items() for name in parts.values()}
    for name, tensor in tensors:
        if name not in weights:
            continue
        weight, waiting[name] = weights[name], tensor
        if all(each in waiting for each in parts_of[weight].values()):
            parts = {part: waiting.pop(each) for part, each in parts_of[weight].items()}
            yield weight, _plain(kind, weight, parts, settings_of(config), dtype)


def _parts_of_each_weight(kind: StoredQuantization | None, names: Iterable[str]) -> dict[str, dict[str, str]]:
    """The stored names, by the weight and by the part. The part "" has the weight's own name."""
    parts_of: dict[str, dict[str, str]] = {}
    for name in names:
        if kind and (found := re.fullmatch(_ENDINGS[kind], name)):
            parts_of.setdefault(found[1] + "weight" * found[1].endswith("."), {})[found[2]] = name
        elif not (kind and re.fullmatch(_FOR_INFERENCE, name)):
            parts_of.setdefault(name, {})[""] = name
    return parts_of


def _plain(kind: str, name: str, parts: dict[str, Any], settings: Json, dtype: torch.dtype) -> torch.Tensor:
    weight = parts.get("")
    is_fp8 = weight is not None and weight.dtype == torch.float8_e4m3fn
    if parts.keys() == {""} and not is_fp8:
        return weight
    if parts.keys() == {"_blocks", "_scales"}:
        from transformers.integrations.mxfp4 import convert_moe_packed_tensors

        return convert_moe_packed_tensors(parts["_blocks"], parts["_scales"], dtype=dtype, rows_per_chunk=2**20)
    if is_fp8 and "_scale_inv" in parts:
        return _scaled(weight, parts["_scale_inv"], settings.get("weight_block_size", (128, 128))).to(dtype)
    if kind == "4bit" and weight is not None:
        from bitsandbytes.functional import QuantState, dequantize_4bit

        state = QuantState.from_dict({part: each for part, each in parts.items() if part}, torch.device("cpu"))
        return dequantize_4bit(weight, state).view(state.shape).to(dtype)
    if weight is not None and "SCB" in parts:  # each row's largest value
        return (weight.float() * parts["SCB"][:, None] / 127).to(dtype)
    message = f"model.uri: {name} is stored in an unknown form of {kind}. Name the model that it was made from."
    raise JobError(Reason.INVALID_MODEL, message)


def _scaled(weight: torch.Tensor, scales: torch.Tensor, block: Any) -> torch.Tensor:
    """Applies fp8's block scales. transformers refuses a last block that is not whole, as DeepSeek-V3 has."""
    scales = (scales.float() - 127).exp2() if scales.dtype == torch.uint8 else scales.float()
    if block and scales.ndim >= 2:
        for dimension, size in zip((-2, -1), block, strict=True):
            if scales.shape[dimension] > 1:
                scales = scales.repeat_interleave(size, dimension).narrow(dimension, 0, weight.shape[dimension])
    return weight.float().mul_(scales)


def shapes_in(path: Path) -> dict[str, torch.Tensor]:
    return dict(load_state_dict(str(path), map_location="meta"))


def tensors_in(path: Path) -> Iterator[tuple[str, torch.Tensor]]:
    """Reads a file of weights one tensor at a time."""
    if path.suffix != ".safetensors":
        yield from torch.load(path, map_location="cpu", weights_only=True).items()
        return
    for name in shapes_in(path):
        with safe_open(path, framework="pt") as shard:  # closing it lets go of the pages that were read
            yield name, shard.get_tensor(name)
