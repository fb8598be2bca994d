"""The README.md beside the tuned weights. Its words are in model_card.md.jinja."""

import json
import re
import shlex
from pathlib import Path

import jinja2

from finetune_api.base import Json
from finetune_api.harmless_text import one_line
from finetune_api.protocol.job_file import JobFile
from finetune_api.spec.exports import GGUF, export_name
from finetune_api.spec.uris import parse_uri, unsigned
from finetune_api.status.reports import Result
from finetune_api.status.score_table import score_text
from finetune_trainer.export.adapter_form import VLLM_RANKS, largest_rank, why_servers_need_it_merged
from finetune_trainer.export.answer_schema import SCHEMA_FILE
from finetune_trainer.export.base_files import base_model_name
from finetune_trainer.export.card_scores import as_markdown_text, with_scores
from finetune_trainer.export.gguf import GGUF_FILE
from finetune_trainer.generation.prompting import Prompting
from finetune_trainer.run.folder import PROMPTING_FILE
from finetune_trainer.run.records import RunRecord

_QUANTIZATIONS = {
    "4bit": 'load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True',
    "8bit": "load_in_8bit=True",
}
# vLLM ignores do_sample, and samples at a temperature of 1 unless it is given one.
_VLLM_GREEDILY = """--override-generation-config '{"temperature": 0}'"""
_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}


def model_card(
    job: JobFile, record: RunRecord, result: Result, prompting: Prompting, adapter: Json | None, schema: Json
) -> str:
    """`adapter` is the config of the adapter that the card is for, or None for a whole model."""
    spec, facts, is_adapter = record.facts.applied_to(job.spec), record.facts, adapter is not None
    model, sources = parse_uri(record.model.uri), [each.uri for each in spec.dataset.training_sources.values()]
    metadata = {
        "library_name": "peft" if is_adapter else "transformers",
        "pipeline_tag": "image-text-to-text" if facts.images else "text-generation",
        "base_model": model.container if model.scheme == "hf" else None,
        "datasets": sorted({uri.container for uri in map(parse_uri, sources) if uri.scheme == "hf"}),
        "tags": ["finetune-operator", "trl", spec.method, *(["lora"] if spec.lora else [])],
    }
    table = {
        "Base model": f"{unsigned(record.model.uri)} ({record.model.fingerprint})",
        "Data": f"{', '.join(map(unsigned, sources))}: {facts.rows:,} rows, {facts.tokens:,} tokens",
        "Trained parameters": f"{facts.trainable_parameters:,} of {facts.parameters:,}",
        "Steps": f"{result.steps:,}, with a global batch size of {facts.global_batch_size}",
        "Learning rate": f"{spec.learning_rate:g}, {spec.training.scheduler}",
        "Training loss": f"{score_text(result.train_loss)}, as a mean over all steps",
    }
    if spec.dataset.teacher and facts.teacher_rows:
        table["Data"] += f". {facts.teacher_rows:,} of the rows are model-labelled, by {spec.dataset.teacher.model}"
    if record.teacher:
        table["Distilled from"] = f"{unsigned(record.teacher.uri)} ({record.teacher.fingerprint})"
    if spec.grpo and spec.grpo.tools:
        names = ", ".join(each.function for each in spec.grpo.tools)
        table["Tools"] = f"{names}. A client must send their schemas, and make the calls"
    if spec.tokenizer.chat_template_from:
        table["Chat template"] = f"that of {unsigned(spec.tokenizer.chat_template_from)}"
    if result.best_step not in (None, result.steps):
        table["Steps"] += f"; these are the weights of step {result.best_step:,}, whose eval loss was lowest"
    if result.eval_loss is not None and result.base_eval_loss is not None:
        table["Eval loss"] = f"{score_text(result.eval_loss)}, from {score_text(result.base_eval_loss)}"
    card = _template("model_card").render(
        name=job.run_name,
        spec=spec,
        record=record,
        metadata=metadata,
        table=table,
        is_adapter=is_adapter,
        dtype=_DTYPES[spec.expected_precision],  # the one that it was measured in
        quantization=_QUANTIZATIONS.get(spec.model.quantization),
        prompting=prompting,
        prompting_file=PROMPTING_FILE,
        schema_file=schema and SCHEMA_FILE,
        labels=schema.get("enum"),
        **({} if adapter is None else _serving_of_adapter(job, record, adapter)),
    )
    return with_scores(card, result)


def card_for_gguf(card: str, quantization: str, prompting: Prompting) -> str:
    card = card.replace('library_name: "transformers"', 'library_name: "gguf"', 1)
    name = export_name(GGUF, quantization)
    return _served_otherwise(
        card, "gguf_card", name=name, quantization=quantization, file=GGUF_FILE, prompting=prompting
    )


def card_for_fp8(card: str) -> str:
    return _served_otherwise(card, "fp8_card")


def _served_otherwise(card: str, template: str, **settings: object) -> str:
    """The whole model's card, without its ways to load and serve it, and with the template's."""
    card = re.sub(r"```python\n.*?```\n\n", "", card, count=1, flags=re.DOTALL)
    return card.rpartition("\n## How to serve it\n")[0] + _template(template).render(settings)


def _serving_of_adapter(job: JobFile, record: RunRecord, config: Json) -> Json:
    uri, is_quantized = parse_uri(record.model.uri), job.spec.model.quantization != "none"
    return {
        # A run of an earlier release has no cause in its facts.
        "needs_merging": record.facts.needs_merging
        or why_servers_need_it_merged(config, [], is_quantized=is_quantized, is_for_text_alone=False),
        "base": base_model_name(job, record.model) if uri.scheme == "hf" or uri.is_mounted else "path/to/the/base",
        "is_on_the_hub": uri.scheme == "hf",
        "max_rank": next((each for each in VLLM_RANKS if each >= largest_rank(config)), None),
    }


def _template(name: str) -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "text": as_markdown_text,
        "code_block": _as_code,
        "shell_word": lambda text: one_line(shlex.quote(text)),
    }
    environment.globals["greedily"] = _VLLM_GREEDILY
    environment.filters["json"] = json.dumps  # which is also YAML
    return environment.get_template(f"{name}.md.jinja")


def _as_code(text: str) -> str:
    """A text with control characters is spelled as a JSON string, which is exact and cannot drive a terminal."""
    language = "text"
    if any(one_line(line) != line for line in text.split("\n")):
        language, text = "json", json.dumps(text).replace("\x7f", "\\u007f")
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"
