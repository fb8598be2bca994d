"""The README.md beside the tuned weights."""

import html
import json
import re

from finetune_api.job_file import JobFile
from finetune_api.reports import Result
from finetune_api.uris import parse_uri, unsigned
from finetune_trainer.storage.records import RunRecord


def model_card(job: JobFile, record: RunRecord, result: Result, *, merged: bool = False) -> str:
    spec, facts = job.spec, record.facts
    is_adapter = bool(spec.lora) and not merged
    model, sources = parse_uri(record.model.uri), [each.uri for each in spec.dataset.training_sources.values()]
    metadata = {
        "library_name": "peft" if is_adapter else "transformers",
        "pipeline_tag": "text-generation",
        "base_model": model.container if model.scheme == "hf" else None,
        "datasets": sorted({uri.container for uri in map(parse_uri, sources) if uri.scheme == "hf"}),
        "tags": ["finetune-operator", "trl", spec.method, *(["lora"] if spec.lora else [])],
    }
    table = {
        "Base model": f"{unsigned(record.model.uri)} ({record.model.fingerprint})",
        "Data": f"{', '.join(map(unsigned, sources))}: {facts.rows:,} rows, {facts.tokens:,} tokens",
        "Trained parameters": f"{facts.trainable_parameters:,} of {facts.parameters:,}",
        "Steps": f"{result.steps:,} of {facts.global_batch_size} sequences",
        "Learning rate": f"{spec.learning_rate:g}, {spec.training.scheduler}",
        "Training loss": f"{result.train_loss:.4f}",
    }
    if result.eval_loss is not None and result.base_eval_loss is not None:
        table["Eval loss"] = f"{result.eval_loss:.4f}, from {result.base_eval_loss:.4f}"
    loader = "peft import AutoPeftModelForCausalLM" if is_adapter else "transformers import AutoModelForCausalLM"
    lines = [
        "---",
        *(f"{key}: {json.dumps(value)}" for key, value in metadata.items() if value),  # JSON is YAML
        "---",
        f"# {_as_text(job.run_name)}",
        "",
        f"{'A LoRA adapter' if is_adapter else 'A model'} tuned with finetune-operator. run.json has every setting.",
        "",
        "| | |",
        "|---|---|",
        *(f"| {name} | {_as_text(value)} |" for name, value in table.items()),
        "",
        "```python",
        f"from {loader}",
        f'model = {loader.rpartition(" ")[2]}.from_pretrained("path/to/this/folder")',
        "```",
    ]
    if is_adapter and record.tokenizer.added_ids:
        lines += ["", "Tokens were added: the base model's embeddings must first be grown to this tokenizer's length."]
    return "\n".join(lines) + "\n"


def _as_text(value: str) -> str:
    return re.sub(r"([\\`*_|\[\]])", r"\\\1", html.escape(" ".join(value.split()), quote=False))
