"""Writes a model in compressed-tensors' FP8_DYNAMIC form, which vLLM serves, and reads it back for answering.

A weight has a scale for each output. The server rounds each layer's input too, with a scale for each token.
"""

import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.compressors import FloatQuantizationCompressor
from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams
from compressed_tensors.utils import is_match
from safetensors.torch import save_file
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_trainer.export.base_files import copy_files
from finetune_trainer.export.configs import CONFIG
from finetune_trainer.export.merging.mergeable import loaded_names
from finetune_trainer.export.model_card import card_for_fp8
from finetune_trainer.export.modelfile import MODELFILE
from finetune_trainer.models.loading.stored_quantization import shapes_in, tensors_in
from finetune_trainer.models.structure import fused_experts_of, is_within, layers_of, routers_of, towers_of
from finetune_trainer.run.deliveries import WEIGHTS_INDEX
from finetune_trainer.runtime.files import edited, files_in, write_json

_SCHEME = preset_name_to_scheme("FP8_DYNAMIC", ["Linear"])
_SCALE = "_scale"  # follows a weight's name
_FP8 = torch.float8_e4m3fn
_LARGEST = torch.finfo(_FP8).max


def check_architecture(spec: JobSpec, skeleton: PreTrainedModel) -> None:
    if routers_of(skeleton) or fused_experts_of(skeleton):
        cause = "is a mixture of experts, whose answers in FP8 cannot be reproduced here"
    elif any(isinstance(rule, WeightConverter) for rule in get_model_conversion_mapping(skeleton)):
        cause = "stores its weights in other shapes than its layers have"
    elif not _quantized_layers(skeleton):
        cause = "has no plain linear layer to quantize"
    else:
        return
    message = f"output.exports: fp8 is not possible, since {spec.model.uri} {cause}. Remove that export."
    raise JobError(Reason.INVALID_MODEL, message)


def quantize(skeleton: PreTrainedModel, files: Iterable[tuple[str, Path]], target: Path) -> Iterator[Path]:
    """Reads each of a whole model's files as it comes with its name, and yields each new file that is done."""
    weights = {f"{name}.weight" for name in _quantized_layers(skeleton)}
    dtype = torch.float16 if skeleton.config.dtype == torch.float16 else torch.bfloat16  # as vLLM would choose
    where, unloaded, total = dict[str, str](), set[str](), 0
    for file_name, file in files:
        if file.suffix == ".safetensors":
            names, shard = loaded_names(skeleton, shapes_in(file)), dict[str, torch.Tensor]()
            for name, tensor in tensors_in(file):
                shard |= _stored_as_fp8(name, tensor, dtype) if names.get(name) in weights else {name: tensor}
                if shard[name].dtype == torch.float32 and tensor.ndim > 1:
                    shard[name] = tensor.to(dtype)
                if name not in names and tensor.ndim == 2:  # such as a layer that drafts tokens for the server
                    unloaded.add(name.removesuffix(".weight"))
            weights -= set(names.values())
            save_file(shard, target / file_name, metadata={"format": "pt"})
            where |= dict.fromkeys(shard, file_name)
            total += sum(each.nbytes for each in shard.values())
            yield target / file_name
        elif file_name not in (WEIGHTS_INDEX, MODELFILE):
            (target / file_name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target / file_name)
    if weights:
        raise JobError(Reason.PUBLISH_FAILED, f"output.exports: the model's files lack {min(weights)}. Remove fp8.")
    if set(where.values()) != {"model.safetensors"}:
        write_json(target / WEIGHTS_INDEX, {"metadata": {"total_size": total}, "weight_map": where})
    _describe(target, [*_kept_as_they_are(skeleton), *sorted(unloaded)], dtype)
    yield from (target / name for name in files_in(target) if name not in where.values())


def dequantize(source: Path, target: Path, dtype: torch.dtype) -> Iterator[Path]:
    """Writes a plain model with the values that the FP8 files hold, and yields each file that is done."""
    for name in files_in(source):
        if name.endswith(".safetensors"):
            shard = dict(tensors_in(source / name))
            for weight in [each for each in shard if f"{each}{_SCALE}" in shard]:
                stored = {"weight": shard[weight], "weight_scale": shard.pop(f"{weight}{_SCALE}").to(dtype)}
                shard[weight] = FloatQuantizationCompressor.decompress(stored, _SCHEME)["weight"]
            save_file(shard, target / name, metadata={"format": "pt"})
        else:
            copy_files(source, target, [name])
        yield target / name
    with edited(target / CONFIG) as config:
        del config["quantization_config"]


def round_inputs(model: Any) -> None:
    """Makes a dequantized model round what enters each quantized layer, as a GPU with FP8 arithmetic does."""
    for layer in _quantized_layers(model).values():
        layer.register_forward_pre_hook(_rounded)


def _rounded(_: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    """compressed-tensors' own makes a tensor on the host at each call, which a CUDA graph cannot hold."""
    values = inputs[0].float()
    scale = values.abs().amax(dim=-1, keepdim=True).clamp(min=1e-12) / _LARGEST
    return ((values / scale).clamp(-_LARGEST, _LARGEST).to(_FP8).float() * scale).to(inputs[0].dtype)


def _stored_as_fp8(name: str, weight: torch.Tensor, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    weight = weight.float()
    scale = calculate_qparams(*weight.aminmax(dim=1, keepdim=True), _SCHEME.weights)[0].to(dtype)
    scale = scale.clamp(min=torch.finfo(dtype).tiny)
    stored = FloatQuantizationCompressor.compress({"weight": weight, "weight_scale": scale.float()}, _SCHEME)
    return {name: stored["weight"], f"{name}{_SCALE}": scale}


def _quantized_layers(model: Any) -> dict[str, torch.nn.Module]:
    kept = _kept_as_they_are(model)
    return {name: each for name, each in model.named_modules() if is_match(name, each, _SCHEME.targets, kept)}


def _kept_as_they_are(model: Any) -> list[str]:
    """Towers, recurrent layers, and all outside the decoder's layers. A server's paths agree with ours only in part."""
    modules, in_layers = dict(model.named_modules()), set(layers_of(model).modules())
    paths = towers_of(model)
    for path, module in modules.items():
        is_recurrent = any(isinstance(each, torch.nn.Conv1d) for each in module.children())
        is_outside = isinstance(module, torch.nn.Linear) and module not in in_layers
        if (is_recurrent or is_outside) and not is_within(path, paths):
            paths.append(path)
    names = {next(part for part in reversed(path.split(".")) if not part.isdigit()) for path in paths}
    return [rf"re:(.*\.)?{re.escape(name)}(\..*)?$" for name in sorted(names)]


def _describe(folder: Path, kept: list[str], dtype: torch.dtype) -> None:
    settings: Json = QuantizationConfig(
        config_groups={"group_0": _SCHEME}, format="float-quantized", quantization_status="compressed", ignore=kept
    ).model_dump(mode="json")
    with edited(folder / CONFIG) as config:
        for level in (config, config.get("text_config", {})):
            level |= dict.fromkeys(level.keys() & {"dtype", "torch_dtype"}, str(dtype).removeprefix("torch."))
        config["quantization_config"] = settings
    if (card := folder / "README.md").exists():
        card.write_text(card_for_fp8(card.read_text(errors="replace")), encoding="utf-8")
