"""Loads a run's result from its delivered files, the model that the run began with, or its teacher."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from peft import LoraConfig, get_peft_model

from finetune_api.base import Json
from finetune_api.protocol.job_file import JobFile
from finetune_api.spec import JobSpec
from finetune_api.spec.job import TEACHER_URI
from finetune_trainer.generation.prompting import Prompter, kept_prompting
from finetune_trainer.inputs.model_files import changed_since_the_run_began, fetch_model, is_weights, resolve_model
from finetune_trainer.models.adapters import first_adapter, first_adapter_files
from finetune_trainer.models.adapters.merged import merge_for_good
from finetune_trainer.models.loading.model import Gathered, load_model
from finetune_trainer.models.loading.teacher import load_teacher, teachers_record
from finetune_trainer.models.loading.tokenizer import load_tokenizer
from finetune_trainer.run.deliveries import damage_to
from finetune_trainer.run.folder import RunFolder, StoredRun
from finetune_trainer.run.records import ModelRecord, RunRecord, as_it_was_trained

_BYTES_IN_A_WEIGHT = {"4bit": 0.6, "8bit": 1.1}  # with the layers that stay as they are


@dataclass(frozen=True)
class RunModel:
    """A run's tuned or base model, with its files on this machine, ready to be loaded for answering."""

    spec: JobSpec
    record: RunRecord
    weights: Path
    adapter: Path | None
    delivered: Path  # it has the tokenizer and prompting.json
    is_fp8: bool = False  # its weights were dequantized, and its layers' inputs are to be rounded

    @classmethod
    def fetch(cls, folder: StoredRun, record: RunRecord, spec: JobSpec | None, *, base: bool = False) -> Self:
        result = folder.result()
        assert result
        spec, name = as_it_was_trained(spec, record), result.kind
        if damage := damage_to(folder, name):
            raise folder.damaged(damage)
        if name == "model" and not base:
            return cls.of_whole_model(spec, record, folder.fetch(name))
        delivered = folder.fetch(name, unless=is_weights if name == "model" else None)
        first = folder.fetch(f"prepared/{first_adapter_files.KEPT_AS}") if base and record.adapter else None
        return cls(spec, record, _unchanged(folder, "model.uri", record.model), first if base else delivered, delivered)

    @classmethod
    def of_whole_model(cls, spec: JobSpec, record: RunRecord, files: Path, *, is_fp8: bool = False) -> Self:
        """Its files are plain, and have any added tokens."""
        spec = spec.model_copy(update={"model": spec.model.model_copy(update={"quantization": "none"})})
        changes: Json = {"tokenizer": record.tokenizer.model_copy(update={"added_ids": []})}
        changes["facts"] = record.facts.model_copy(update={"stored_as": None})
        return cls(spec, record.model_copy(update=changes), files, None, files, is_fp8)

    def prompter(self) -> Prompter:
        dataset, tokenizer = self.spec.dataset, load_tokenizer(self.spec, self.delivered)
        return Prompter(tokenizer, dataset, kept_prompting(self.delivered, dataset, self.record))

    def weight_bytes(self, dtype: torch.dtype) -> float:
        quantization = self.record.facts.stored_as or self.spec.model.quantization
        return self.record.facts.parameters * _BYTES_IN_A_WEIGHT.get(quantization, dtype.itemsize)

    def load(self, dtype: torch.dtype, device: str, gathered: Gathered, *, split: bool = False) -> Any:
        model: Any = load_model(
            self.spec, self.weights, self.record, split=split, dtype=dtype, device=device, gathered=gathered
        )
        if self.adapter:
            config = LoraConfig.from_pretrained(str(self.adapter))
            config.inference_mode = False  # which would hide the adapter's weights among the frozen ones
            config.base_model_name_or_path = None  # or PEFT warns that the base is now in another folder
            model = get_peft_model(model, config)
            first_adapter.load_weights(model, self.adapter, gathered)
            merge_for_good(model.eval())
        return _placed(model, device, split=split)


@dataclass(frozen=True, kw_only=True)
class RunTeacher(RunModel):
    """distill.teacher. As in training, it reads the student's tokens, and is not quantized."""

    job: JobFile

    @classmethod
    def of_run(cls, folder: RunFolder, record: RunRecord) -> Self:
        assert record.teacher
        job, weights = folder.job, _unchanged(folder, TEACHER_URI, record.teacher)
        spec = as_it_was_trained(job.spec, record)
        spec = spec.model_copy(update={"model": spec.model.model_copy(update={"quantization": "none"})})
        return cls(spec, teachers_record(job, record, weights), weights, None, folder.prepared / "tokenizer", job=job)

    def load(self, dtype: torch.dtype, device: str, gathered: Gathered, *, split: bool = False) -> Any:
        model = load_teacher(
            self.job, self.record, self.weights, split=split, dtype=dtype, device=device, gathered=gathered
        )
        return _placed(model, device, split=split)


def _placed(model: Any, device: str, *, split: bool) -> Any:
    is_placed = split or getattr(model, "is_quantized", False)
    return (model if is_placed else model.to(device)).eval()


def _unchanged(folder: StoredRun, field: str, model: ModelRecord) -> Path:
    """The files that the run began with. An adapter on other weights than its own would answer, and be wrong."""
    workspace = folder.output.workspace
    if (
        not model.uri.startswith("hf://")
        and resolve_model(workspace, field, model.uri, "main").fingerprint != model.fingerprint
    ):
        raise changed_since_the_run_began(model, field)
    return fetch_model(workspace, field, model)
