"""Chooses the libraries for a model by its small files, before any is imported. Importing takes most of the time."""

import os

from finetune_api.protocol.job_file import JobFile
from finetune_trainer.inputs.model_files import fetch_model, small_files
from finetune_trainer.patches.lazy_imports import choose_libraries, has_own_code, hide
from finetune_trainer.run.records import ModelRecord


def choose_for_the_model(job: JobFile, model: ModelRecord) -> None:
    config = fetch_model(job, "model.uri", model, small_files(model)) / "config.json"
    choose_libraries(job.spec, stored_quantized=config.exists() and b"quantization_config" in config.read_bytes())


def choose_for_its_rows(job: JobFile, model: ModelRecord) -> None:
    """A tokenizer needs no torch, but transformers imports it wherever it is installed."""
    if not (has_own_code(job.spec) or any("processor" in name for name in model.files)):
        os.environ["TRANSFORMERS_NO_ADVISORY_WARNINGS"] = "1"  # that torch is missing
        hide("torch")
