"""Fetches the adapter that lora.from names. The run keeps a copy, so that its source may change or go."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from finetune_api.protocol.job_file import JobFile
from finetune_trainer.inputs.model_files import fetch_model, resolve_adapter
from finetune_trainer.models.loading.classes import has_a_class_for_text_alone, own_class
from finetune_trainer.run.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from finetune_trainer.run.records import AutoClass, ModelRecord

KEPT_AS = "adapter"  # in the prepared folder
FIELD = "lora.from.uri"


@dataclass(frozen=True)
class FirstAdapter:
    """The fetched adapter that training starts from."""

    record: ModelRecord
    folder: Path

    def keep_in(self, prepared: Path) -> None:
        (prepared / KEPT_AS).mkdir()
        for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
            shutil.copyfile(self.folder / name, prepared / KEPT_AS / name)


def fetch_first_adapter(job: JobFile) -> FirstAdapter | None:
    record = resolve_adapter(job)
    return FirstAdapter(record, fetch_model(job, FIELD, record)) if record else None


def class_for(config: Any, adapter_folder: Path | None) -> AutoClass:
    """The class to load the model as: its own, unless the adapter has the names of its text model alone."""
    if adapter_folder and has_a_class_for_text_alone(config):
        with suppress(SafetensorError), safe_open(adapter_folder / ADAPTER_WEIGHTS, framework="numpy") as file:
            if not any(".language_model." in name or ".text_model." in name for name in file.keys()):  # noqa: SIM118
                return "AutoModelForCausalLM"
    return own_class(config)
