"""Merges an adapter into its base model a tensor at a time, so that memory holds one shard, never the model."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from finetune_api.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.reports import Result
from finetune_api.uris import parse_uri
from finetune_trainer.reporting.model_card import model_card
from finetune_trainer.storage.models import fetch_model, is_weights, small_files
from finetune_trainer.storage.records import RunRecord
from finetune_trainer.tuning.bitsandbytes_import import import_bitsandbytes
from finetune_trainer.tuning.model import build_skeleton, grow_embeddings

SHARD_BYTES = 2**30
_PEFT_PREFIX = "base_model.model."
_FOR_PEFT_TO_MERGE = ("use_dora", "rank_pattern", "alpha_pattern", "lora_bias", "target_parameters")


class _Adapter:
    """Its tensors by the name of the base weight that each changes."""

    def __init__(self, folder: Path, model_prefix: str) -> None:
        config = json.loads((folder / "adapter_config.json").read_bytes())
        self._scale = config["lora_alpha"] / config["r"] ** (0.5 if config.get("use_rslora") else 1)
        self.is_plain = not any(map(config.get, _FOR_PEFT_TO_MERGE)) and config.get("bias", "none") == "none"
        self._keeps_ties = config.get("ensure_weight_tying")
        self._transposed = config["fan_in_fan_out"]
        self._prefix = f"{model_prefix}."
        self.changes: dict[str, dict[str, torch.Tensor]] = {}
        for key, tensor in load_file(folder / "adapter_model.safetensors").items():
            module, found, kind = key.removeprefix(_PEFT_PREFIX).partition(".lora_")
            name = f"{module}.weight" if found else module
            self.changes.setdefault(name.removeprefix(self._prefix), {})[kind.removesuffix(".weight")] = tensor

    def adapts(self, name: str) -> bool:
        return "embedding_A" in self.changes.get(self.short(name), {})

    def unties(self, *names: str) -> bool:
        return not self._keeps_ties and any("" in self.changes.get(self.short(name), {}) for name in names)

    def short(self, name: str) -> str:
        """Some checkpoints leave the model's prefix out of their names, and some have it."""
        return name.removeprefix(self._prefix)

    def apply(self, name: str, weight: torch.Tensor, dtype: torch.dtype | None) -> torch.Tensor:
        dtype = dtype if dtype and weight.is_floating_point() else weight.dtype
        change = self.changes.pop(self.short(name), {})
        if "" in change:  # trained whole, as embeddings with added tokens are
            return change[""].to(dtype)
        if not change:
            return weight.to(dtype)
        kind = "" if "A" in change else "embedding_"
        down, up = change[f"{kind}A"].float(), change[f"{kind}B"].float()
        left, right = (down.T, up.T) if kind or self._transposed else (up, down)
        return weight.to(torch.float32, copy=True).addmm_(left, right, alpha=self._scale).to(dtype)


def merge_adapter(job: JobFile, record: RunRecord, result: Result, adapter: Path, target: Path) -> Iterator[Path]:
    """Writes the whole model to `target`, and yields each file as it is done; the caller may move it away."""
    spec = job.spec
    target.mkdir(parents=True, exist_ok=True)
    base = fetch_model(job, "model.uri", record.model, small_files(record.model))
    skeleton = build_skeleton(spec, base)
    if record.tokenizer.added_ids:
        grow_embeddings(skeleton, record.tokenizer.added_ids)
    # Rounding to the 16 bits of the stored weights would lose what training in 32 has learned.
    dtype = torch.float32 if spec.expected_precision == "fp32" else None

    changes = _Adapter(adapter, skeleton.base_model_prefix)
    known = {changes.short(name) for name in skeleton.state_dict()}
    if changes.is_plain and changes.changes.keys() <= known and _keeps_its_names(skeleton):
        # An adapter on tied embeddings changes the input's side alone, so the output's must become its own.
        ties = skeleton.all_tied_weights_keys.items()
        twins = {source: twin for twin, source in ties if changes.adapts(source) or changes.unties(source, twin)}
        if twins:
            skeleton.config.tie_word_embeddings = False
        yield from _write_shards(_merged_weights(job, record, changes, dtype, twins), target)
        tied = {changes.short(name) for name in skeleton.all_tied_weights_keys}
        if unmerged := sorted(changes.changes.keys() - tied):
            message = f"output.merge: the base model's files have no {unmerged[0]}. Use the adapter as it is."
            raise JobError(Reason.INVALID_MODEL, message)
        skeleton.config.dtype = dtype or skeleton.config.dtype
        skeleton.config.save_pretrained(target)
        already_yielded = {path.name for path in target.glob("model*.safetensors*")}
    else:
        _merge_in_memory(job, record, adapter, target, dtype)
        already_yielded = set()

    code = [path for path in base.glob("*.py") if spec.model.trust_remote_code]
    for path in (*code, *adapter.iterdir()):  # the tokenizer, and how to generate
        if path.is_file() and not path.name.startswith(("adapter_", ".")):
            shutil.copyfile(path, target / path.name)
    (target / "README.md").write_text(model_card(job, record, result, merged=True), encoding="utf-8")
    yield from (path for path in sorted(target.iterdir()) if path.name not in already_yielded)


def _keeps_its_names(skeleton: torch.nn.Module) -> bool:
    """transformers fuses or renames some models' weights as it loads them, mixtures of experts above all."""
    from transformers.conversion_mapping import get_model_conversion_mapping

    return not get_model_conversion_mapping(skeleton, add_legacy=False)


def _merged_weights(
    job: JobFile, record: RunRecord, adapter: _Adapter, dtype: torch.dtype | None, twins: dict[str, str]
) -> Iterator[tuple[str, torch.Tensor]]:
    twin_of = {adapter.short(source): twin for source, twin in twins.items()}
    for name, weight in _stored_weights(job, record):
        if twin := twin_of.get(adapter.short(name)):
            yield twin, adapter.apply(twin, weight, dtype).clone()
        if name not in twins.values():
            yield name, adapter.apply(name, weight, dtype).clone()


def _stored_weights(job: JobFile, record: RunRecord) -> Iterator[tuple[str, torch.Tensor]]:
    for file in filter(is_weights, record.model.files):
        path = fetch_model(job, "model.uri", record.model, [file]) / file
        if file.endswith(".safetensors"):
            with safe_open(path, framework="pt") as shard:
                names = list(shard.keys())
            for name in names:
                with safe_open(path, framework="pt") as shard:  # closing it lets go of the pages that were read
                    yield name, shard.get_tensor(name)
        else:
            yield from torch.load(path, map_location="cpu", weights_only=True).items()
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


def _merge_in_memory(job: JobFile, record: RunRecord, adapter: Path, target: Path, dtype: torch.dtype | None) -> None:
    import_bitsandbytes()
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    print("This model and adapter cannot be merged a weight at a time, so they are merged whole, in memory.")
    base = fetch_model(job, "model.uri", record.model)
    model = AutoModelForCausalLM.from_pretrained(
        base, dtype=dtype or "auto", trust_remote_code=job.spec.model.trust_remote_code
    )
    if record.tokenizer.added_ids:
        grow_embeddings(model, record.tokenizer.added_ids)
    PeftModel.from_pretrained(model, adapter).merge_and_unload(safe_merge=True).save_pretrained(target)
