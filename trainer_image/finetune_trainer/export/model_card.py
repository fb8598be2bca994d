"""The README.md beside the tuned weights."""

import json
import re
from collections.abc import Iterator

from finetune_api.base import Json
from finetune_api.harmless_text import one_line
from finetune_api.protocol.job_file import JobFile
from finetune_api.spec import JobSpec
from finetune_api.spec.uris import parse_uri, unsigned
from finetune_api.status.reports import Result
from finetune_trainer.export.card_scores import as_markdown_text, with_scores
from finetune_trainer.export.card_serving import how_to_serve_a_model, how_to_serve_an_adapter
from finetune_trainer.generation.prompting import PROMPTING_FILE, Prompting
from finetune_trainer.run.records import AutoClass, RunRecord

_WITH_AN_IMAGE = """\
from PIL import Image
from transformers import AutoProcessor
processor = AutoProcessor.from_pretrained("path/to/this/folder")
content = [{"type": "image", "image": Image.open("photo.jpg")}, {"type": "text", "text": "YOUR QUESTION"}]
inputs = processor.apply_chat_template(
    [{"role": "user", "content": content}], add_generation_prompt=True, tokenize=True, return_dict=True,
    return_tensors="pt",
)
"""
_QUANTIZATIONS = {
    "4bit": 'load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True',
    "8bit": "load_in_8bit=True",
}
_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
_ON_A_QUANTIZED_BASE = (
    "It was trained and measured on the base model quantized to {bits}, and scores otherwise on the unquantized one. "
    "The base's own figures here are those of the quantized one too."
)
_MERGED_AS_QUANTIZED = (
    "The adapter was merged into the base model's weights as they were quantized to {bits}, on which it was trained "
    "and measured. They are stored as plain floats. The base's own figures here are those of the quantized one too."
)


def model_card(job: JobFile, record: RunRecord, result: Result, prompting: Prompting, adapter: Json | None) -> str:
    """`adapter` is the config of the adapter that the card is for, or None for a whole model."""
    spec, facts, is_adapter = job.spec, record.facts, adapter is not None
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
        "Steps": f"{result.steps:,}, each on {facts.global_batch_size} sequences",
        "Learning rate": f"{spec.learning_rate:g}, {spec.training.scheduler}",
        "Training loss": f"{result.train_loss:.4f}, as a mean over all steps",
    }
    if result.best_step not in (None, result.steps):
        table["Steps"] += f"; these are the weights of step {result.best_step:,}, whose eval loss was lowest"
    if result.eval_loss is not None and result.base_eval_loss is not None:
        table["Eval loss"] = f"{result.eval_loss:.4f}, from {result.base_eval_loss:.4f}"
    lines = [
        "---",
        *(f"{key}: {json.dumps(value)}" for key, value in metadata.items() if value),  # JSON is YAML
        "---",
        f"# {as_markdown_text(job.run_name)}",
        "",
        f"{'A LoRA adapter' if is_adapter else 'A model'} tuned with finetune-operator. run.json has every setting.",
        "",
        "| | |",
        "|---|---|",
        *(f"| {name} | {as_markdown_text(value)} |" for name, value in table.items()),
        "",
        "```python",
        *_how_to_load(record.auto_class, spec, is_adapter=is_adapter),
        "```",
    ]
    if is_adapter and record.tokenizer.added_ids:
        lines += ["", "Tokens were added: the base model's embeddings must first be grown to this tokenizer's length."]
    if (bits := spec.model.quantization) != "none":
        lines += ["", (_ON_A_QUANTIZED_BASE if is_adapter else _MERGED_AS_QUANTIZED).format(bits=bits)]
    serving = how_to_serve_a_model() if adapter is None else how_to_serve_an_adapter(job, record, adapter)
    paragraphs = ["\n".join(lines), "## How to prompt it", *_how_to_prompt(prompting), "## How to serve it", *serving]
    return with_scores("\n\n".join(paragraphs) + "\n", result)


def _how_to_load(auto_class: AutoClass, spec: JobSpec, *, is_adapter: bool) -> list[str]:
    """In the precision that it was measured in."""
    folder, dtype = '"path/to/this/folder"', f'dtype="{_DTYPES[spec.expected_precision]}"'
    if not is_adapter:
        return [f"from transformers import {auto_class}", f"tuned = {auto_class}.from_pretrained({folder}, {dtype})"]
    # PEFT keeps the base model's end tokens, which may not be those that the adapter has learned.
    stops = f"tuned.generation_config = GenerationConfig.from_pretrained({folder})"
    if spec.model.quantization == "none" and auto_class == "AutoModelForCausalLM":
        loader = "AutoPeftModelForCausalLM"
        imports = [f"from peft import {loader}", "from transformers import GenerationConfig"]
        return [*imports, f"tuned = {loader}.from_pretrained({folder}, {dtype})", stops]
    names, options = f"{auto_class}, GenerationConfig", dtype
    if bits := _QUANTIZATIONS.get(spec.model.quantization):
        names, options = f"{names}, BitsAndBytesConfig", f"{dtype}, quantization_config=BitsAndBytesConfig({bits})"
    return [
        "from peft import PeftModel",
        f"from transformers import {names}",
        f'base = {auto_class}.from_pretrained("path/to/the/base", {options})',
        f"tuned = PeftModel.from_pretrained(base, {folder})",
        stops,
    ]


def _how_to_prompt(prompting: Prompting) -> Iterator[str]:
    if prompting.format == "text":
        yield "It was tuned on raw text. Send the beginning of a text, with no chat template."
        return
    if prompting.images:
        yield f"It was tuned on images. Send messages through the processor:\n\n```python\n{_WITH_AN_IMAGE}```"
        yield "First turn an image upright by its EXIF tag, make it 8-bit RGB, and make what is transparent white."
        if prompting.max_image_pixels:
            yield f"Scale it down to at most {prompting.max_image_pixels:,} pixels, which the processor does not do."
    elif prompting.format == "chat":
        yield "Send messages through the tokenizer's chat template."
    else:
        yield "It was tuned with no chat template, so use a completions API and not a chat API."
    if prompting.content_as_parts:
        yield 'The template drops a content that is a string. Send `[{"type": "text", "text": ...}]`.'
    if prompting.system_prompts_vary:
        yield "Its rows had several system prompts. Send the one of the rows that your request is like."
    if prompting.system_prompt:
        yield f"It was tuned with this system prompt, which servers do not add:\n\n{_as_code(prompting.system_prompt)}"
        if prompting.system_in_user_turn:
            yield "The template takes no system message. Put it before the first question, with an empty line between."
    if prompting.template_args:
        arguments = json.dumps(prompting.template_args, ensure_ascii=False)
        yield f"Give the template these arguments, which servers call `chat_template_kwargs`:\n\n{_as_code(arguments)}"
    if prompting.redacted:
        yield "`***` stands for the value of a secret. Put it back, here and in the Modelfile."
    if prompting.prefix is not None:
        subject = "With no image, a whole prompt" if prompting.images else "A whole prompt"
        yield f"{subject} is:\n\n{_as_code(f'{prompting.prefix}YOUR QUESTION{prompting.suffix}')}"
    yield f"{PROMPTING_FILE} has the same for programs."


def _as_code(text: str) -> str:
    """A text with control characters is spelled as a JSON string, which is exact and cannot drive a terminal."""
    language = "text"
    if any(one_line(line) != line for line in text.split("\n")):
        language, text = "json", json.dumps(text).replace("\x7f", "\\u007f")
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"
