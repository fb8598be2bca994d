"""Merges an adapter into its base model a tensor or a layer at a time, so that memory never holds the model."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.uris import parse_uri
from finetune_api.status.reports import Result
from finetune_trainer.export.adapter_form import PEFT_PREFIX, scale_of
from finetune_trainer.export.folder import WEIGHTS, ServingFiles
from finetune_trainer.export.merging.by_layer import LayerMerger
from finetune_trainer.export.merging.mergeable import is_plain_lora, loaded_names
from finetune_trainer.export.merging.rounding import rounded_at_random
from finetune_trainer.inputs.model_files import fetch_model, is_weights
from finetune_trainer.models.adapters.token_rows import ROWS_SUFFIX, token_ids_of
from finetune_trainer.models.loading.model import build_skeleton, grow_embeddings
from finetune_trainer.models.loading.quantized_layers import Rounding, roundings_of
from finetune_trainer.models.loading.stored_quantization import (
    KEPT_QUANTIZED,
    Tensors,
    dequantized,
    plain_names,
    shapes_in,
    tensors_in,
)
from finetune_trainer.patches.lazy_imports import import_bitsandbytes
from finetune_trainer.run.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from finetune_trainer.run.records import RunRecord
from finetune_trainer.runtime.files import files_in, read_json

SHARD_BYTES = 2**30


class _Adapter:
    """Its tensors by the name of the model's weight that each changes."""

    def __init__(self, folder: Path) -> None:
        config = read_json(folder / ADAPTER_CONFIG)
        self._scale = scale_of(config)
        self.is_plain = is_plain_lora(config)
        self._keeps_ties = config.get("ensure_weight_tying")
        self._transposed = config["fan_in_fan_out"]
        self.changes: dict[str, dict[str, torch.Tensor]] = {}
        self.rows: dict[str, tuple[list[int], torch.Tensor]] = {}  # of an embedding, with their tokens' ids
        for key, tensor in load_file(folder / ADAPTER_WEIGHTS).items():
            module, found, kind = key.removeprefix(PEFT_PREFIX).partition(".lora_")
            if module.endswith(ROWS_SUFFIX):
                path = module.removesuffix(ROWS_SUFFIX)
                self.rows[f"{path}.weight"] = token_ids_of(config["trainable_token_indices"], path), tensor
                continue
            self.changes.setdefault(f"{module}.weight" if found else module, {})[kind.removesuffix(".weight")] = tensor

    @property
    def whole(self) -> dict[str, torch.Tensor]:
        return {name.replace(".base_layer", ""): change[""] for name, change in self.changes.items() if "" in change}

    def adapts(self, name: str) -> bool:
        return "embedding_A" in self.changes.get(name, {})

    def unties(self, *names: str) -> bool:
        return not self._keeps_ties and any("" in self.changes.get(name, {}) for name in names)

    def with_rows(self, name: str | None, weight: torch.Tensor) -> torch.Tensor:
        if name in self.rows:
            token_ids, rows = self.rows[name]
            weight[token_ids] = rows.to(weight.dtype)
        return weight

    def apply(self, name: str | None, weight: torch.Tensor) -> torch.Tensor:
        dtype, change = weight.dtype, self.changes.get(name or "", {})
        if "" in change:  # trained whole, as embeddings with added tokens are
            return change[""].to(dtype)
        if not change:
            return weight
        kind = "" if "A" in change else "embedding_"
        down, up = change[f"{kind}A"].float(), change[f"{kind}B"].float()
        left, right = (down.T, up.T) if kind or self._transposed else (up, down)
        return rounded_at_random(weight.to(torch.float32, copy=True).addmm_(left, right, alpha=self._scale), dtype)


def merge_adapter(job: JobFile, record: RunRecord, result: Result, adapter: Path, target: Path) -> Iterator[Path]:
    """Writes the whole model to `target`, and yields each file as it is done; the caller may move it away."""
    import_bitsandbytes()
    target.mkdir(parents=True, exist_ok=True)
    files = ServingFiles.of_adapter(job, record, adapter)
    model = build_skeleton(job.spec, files.base, record.auto_class)
    if record.tokenizer.added_ids:
        grow_embeddings(model, record.tokenizer.added_ids)
    # Rounding to the 16 bits of the stored weights would lose what training in 32 has learned.
    dtype = torch.float32 if job.spec.expected_precision == "fp32" else None

    changes, stored = _Adapter(adapter), _stored_names(job, record)
    weights = dequantized(model.config, stored, _stored_weights(job, record), dtype or _stored_dtype(model.config))
    names = loaded_names(model, stored := plain_names(model.config, stored))
    # An adapter on tied embeddings changes the input's side alone, so the output's must become its own.
    ties = model.all_tied_weights_keys.items()
    twins = {source: twin for twin, source in ties if changes.adapts(source) or changes.unties(source, twin)}
    stored = [*(name for name in stored if names.get(name) not in twins.values()), *twins.values()]
    weights = _untied(weights, names, twins, dtype)
    names |= {twin: twin for twin in twins.values()}
    # Of two names for one weight, the files may have either, or both.
    changes.rows |= {twin: changes.rows[source] for twin, source in ties if source in changes.rows}
    weights = ((name, changes.with_rows(names.get(name), weight)) for name, weight in weights)
    roundings = _roundings(job, record, files.base)
    reached = {*names.values(), *(twin for twin, source in ties if source in names.values())}
    if changes.is_plain and changes.changes.keys() | roundings.keys() <= reached:
        weights = ((name, roundings.get(names.get(name, ""), _unchanged)(weight)) for name, weight in weights)
        weights = ((name, changes.apply(names.get(name), weight)) for name, weight in weights)
    else:
        weights = LayerMerger(model, adapter, stored, changes.whole, roundings).merged(weights)
    yield from _write_shards(weights, target)
    if twins:
        model.config.tie_word_embeddings = False
    model.config.dtype = dtype
    files.write_for_model(target, result, model)
    yield from (target / name for name in files_in(target) if not re.fullmatch(WEIGHTS, name))


def _roundings(job: JobFile, record: RunRecord, base: Path) -> dict[str, Rounding]:
    """The adapter has learned beside the quantized weights, and was scored beside them, so it is merged into those."""
    spec = job.spec
    if spec.model.quantization == "none" or record.facts.stored_as in KEPT_QUANTIZED:
        return {}
    dtype = {"fp32": torch.float32, "fp16": torch.float16}.get(spec.expected_precision, torch.bfloat16)
    return roundings_of(build_skeleton(spec, base, record.auto_class), spec.model.quantization, dtype)


def _unchanged(weight: torch.Tensor) -> torch.Tensor:
    return weight


def _stored_dtype(config: Any) -> torch.dtype:
    return config.dtype if config.dtype in (torch.float16, torch.float32) else torch.bfloat16


def _untied(
    weights: Tensors, names: dict[str, str], twins: dict[str, str], dtype: torch.dtype | None
) -> Iterator[tuple[str, torch.Tensor]]:
    """Copies, under the names that the base model's files use. What training never loaded stays too."""
    for stored, weight in weights:
        name, wanted = names.get(stored), dtype if dtype and weight.is_floating_point() else weight.dtype
        if name and (twin := twins.get(name)):
            yield twin, weight.to(wanted, copy=True)
        if name not in twins.values():
            yield stored, weight.to(wanted, copy=True)


def _stored_names(job: JobFile, record: RunRecord) -> list[str]:
    first = next(filter(is_weights, record.model.files))
    is_safetensors = first.endswith(".safetensors")
    index = "model.safetensors.index.json" if is_safetensors else "pytorch_model.bin.index.json"
    if index in record.model.files:
        return list(read_json(fetch_model(job, "model.uri", record.model, [index]) / index)["weight_map"])
    return list(shapes_in(fetch_model(job, "model.uri", record.model, [first]) / first))


def _stored_weights(job: JobFile, record: RunRecord) -> Iterator[tuple[str, torch.Tensor]]:
    for file in filter(is_weights, record.model.files):
        path = fetch_model(job, "model.uri", record.model, [file]) / file
        yield from tensors_in(path)
        if path.resolve().is_relative_to(job.scratch_dir) and not parse_uri(record.model.uri).is_mounted:  # a download
            for each in {path.resolve(), path}:
                each.unlink()


def _write_shards(weights: Iterator[tuple[str, torch.Tensor]], target: Path) -> Iterator[Path]:
    where: dict[str, str] = {}
    shard: dict[str, torch.Tensor] = {}
    held = total = 0

    def write(file: str) -> Path:
        save_file(shard, target / file, metadata={"format": "pt"})
        with safe_open(target / file, framework="pt") as written:
            if not all(torch.equal(written.get_tensor(name), tensor) for name, tensor in shard.items()):
                raise JobError(Reason.PUBLISH_FAILED, f"output.merge: {file} did not read back as it was written.")
        where.update(dict.fromkeys(shard, file))
        shard.clear()
        return target / file

    def next_name() -> str:
        return f"model-{len(set(where.values())) + 1:05}.safetensors"

    for name, tensor in weights:
        if shard and held + tensor.nbytes > SHARD_BYTES:
            yield write(next_name())
            held = 0
        shard[name] = tensor.contiguous()
        held, total = held + tensor.nbytes, total + tensor.nbytes
    if not where:
        yield write("model.safetensors")
        return
    yield write(next_name())
    index = target / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": total}, "weight_map": where}, indent=2))
    yield index
