"""The model to tune, and its tokenizer."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from finetune_api.base import SpecPart, at_most_one_of, rule, rules
from finetune_api.spec.fields import ModelUri, Name

HUB_REVISION = rule(
    "!has(self.revision) || self.revision == 'main' || self.uri.startsWith('hf://')",
    "revision applies to an hf:// uri alone; remove it",
)


class Model(SpecPart):
    """Where the base model is, and how it is loaded."""

    model_config = ConfigDict(json_schema_extra=rules(HUB_REVISION))

    uri: ModelUri
    """Where the model is: on the Hugging Face Hub (hf://org/name), in a folder that transformers can load (such as
    pvc://claim/path or s3://bucket/path), or the full or merged model of another FineTuneJob (job://name), for which
    this job waits."""
    revision: Name = "main"
    """A branch, tag or commit on the Hugging Face Hub. A run keeps the commit that it began with."""
    quantization: Literal["none", "4bit", "8bit"] = "none"
    """Load the frozen weights in fewer bits to save memory, with bitsandbytes (QLoRA). Needs spec.lora."""
    trust_remote_code: bool = False
    """Run the Python code that comes with the model, in the job's pods."""


class SpecialTokens(SpecPart):
    eos: Name | None = None
    """The token that ends a text or a turn."""
    pad: Name | None = None
    """The padding token. Unless set, the tokenizer's own, else its end token."""
    bos: Name | None = None
    """The token that begins a text."""


class Tokenizer(SpecPart):
    model_config = ConfigDict(json_schema_extra=rules(at_most_one_of("chatTemplate", "chatTemplateFrom")))

    chat_template: Annotated[str, Field(min_length=1, max_length=65536)] | None = None
    """A Jinja chat template, in place of the tokenizer's own."""
    chat_template_from: ModelUri | None = None
    """Another model, in any form that model.uri takes, whose chat template is used, with its special tokens and its end
    token. It suits a base model that has no template."""
    add_tokens: Annotated[list[Name], Field(max_length=4096)] = []
    """Tokens to add to the vocabulary. With lora, the embeddings then train and are saved in the adapter."""
    special_tokens: SpecialTokens = SpecialTokens()
    """Special tokens, in place of the tokenizer's own. One that the vocabulary lacks is added."""
