"""The run's tokenizer: the model's own, with the spec's changes."""

import json
from contextlib import suppress
from pathlib import Path

from jinja2 import TemplateSyntaxError
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason, gist
from finetune_api.spec import JobSpec
from finetune_trainer.data.limits import template_limits
from finetune_trainer.inputs.model_files import fetch_model, resolve_model
from finetune_trainer.models.loading.config import load_config
from finetune_trainer.models.loading.template_additions import without_additions
from finetune_trainer.patches.transformers import compile_chat_template


def load_tokenizer(spec: JobSpec, folder: Path) -> PreTrainedTokenizerBase:
    """With the chat template as it was trained, so that no row gets the defaults of an earlier run's delivery."""
    tokenizer = load_as_served(spec, folder)
    tokenizer.chat_template = without_additions(tokenizer.chat_template)
    return tokenizer


def load_as_served(spec: JobSpec, folder: Path) -> PreTrainedTokenizerBase:
    """The tokenizer as it is saved in `folder`. The spec says whether code that comes with it may run."""
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=spec.model.trust_remote_code)


def build_tokenizer(
    job: JobFile, model_folder: Path, adapter_folder: Path | None = None
) -> tuple[PreTrainedTokenizerBase, list[int]]:
    """The model's tokenizer with the spec's changes, and the ids of the tokens that were added."""
    changes = job.spec.tokenizer
    tokenizer = _load(job, "model.uri", job.spec.model.uri, model_folder)
    known = set(tokenizer.get_vocab().values())
    if adapter_folder and (adapter_folder / "tokenizer_config.json").exists():
        tokenizer = _load(job, "lora.from.uri", str(adapter_folder), adapter_folder)
    if not tokenizer.chat_template:  # some models that take images keep it with their processor alone
        tokenizer.chat_template = _processor_template(model_folder)
    size = len(tokenizer)
    if changes.chat_template_from:
        _copy_template(job, tokenizer, changes.chat_template_from)
    if changes.chat_template:
        try:
            with template_limits("tokenizer.chatTemplate"):  # Jinja computes constants as it compiles
                compile_chat_template(changes.chat_template)
        except TemplateSyntaxError as error:
            message = f"tokenizer.chatTemplate is no Jinja template: line {error.lineno}: {error.message}"
            raise JobError(Reason.INVALID_SPEC, message) from error
        tokenizer.chat_template = changes.chat_template
    tokenizer.add_tokens(changes.add_tokens)
    tokenizer.add_special_tokens({f"{name}_token": text for name, text in changes.special_tokens.as_written().items()})

    if adapter_folder and len(tokenizer) > size:
        raise JobError(
            Reason.INVALID_SPEC,
            f"tokenizer adds {tokenizer.convert_ids_to_tokens(size)}, for which the adapter in lora.from has no "
            "embedding. Remove that, or merge the adapter and name the result in model.uri.",
        )
    if tokenizer.eos_token is None:
        message = f"model.uri: the tokenizer of {job.spec.model.uri} has no end token. Set tokenizer.specialTokens.eos."
        raise JobError(Reason.INVALID_MODEL, message)
    added_ids = sorted(set(tokenizer.get_vocab().values()) - known)
    if not tokenizer.pad_token or tokenizer.pad_token_id >= embedded_tokens(job.spec, model_folder, added_ids):
        tokenizer.pad_token = tokenizer.eos_token  # labels are masked by position, not by id
    return tokenizer, added_ids


def own_chat_template(job: JobFile, model_folder: Path, tokenizer: PreTrainedTokenizerBase) -> str:
    """The text of the templates that the model came with, which may be none. `tokenizer` is the run's."""
    if job.spec.tokenizer.chat_template or job.spec.tokenizer.chat_template_from:
        tokenizer = _load(job, "model.uri", job.spec.model.uri, model_folder)
    return str(tokenizer.chat_template or _processor_template(model_folder) or "")


def embedded_tokens(spec: JobSpec, model_folder: Path, added_ids: list[int]) -> int:
    """How many tokens will have an embedding. A tokenizer may know more."""
    if not (model_folder / "config.json").exists():
        return 2**31
    vocabulary = getattr(load_config(spec, model_folder).get_text_config(), "vocab_size", None) or 2**31
    return max(vocabulary, max(added_ids, default=0) + 1)


def _processor_template(folder: Path) -> str | None:
    with suppress(OSError, ValueError, KeyError):
        return str(json.loads((folder / "chat_template.json").read_bytes())["chat_template"])
    return None


def _copy_template(job: JobFile, tokenizer: PreTrainedTokenizerBase, uri: str) -> None:
    field = "tokenizer.chatTemplateFrom"
    folder = fetch_model(job, field, resolve_model(job, field, uri, "main", weights=False))
    source = _load(job, field, uri, folder)
    if not source.chat_template:
        raise JobError(Reason.INVALID_MODEL, f"{field}: {uri} has no chat template. Name an instruction-tuned model.")
    tokenizer.chat_template = template = source.get_chat_template()
    tokenizer.add_tokens([token for token in source.added_tokens_decoder.values() if token.content in template])
    special = {"eos_token": source.eos_token}
    if "bos_token" in template and tokenizer.bos_token is None:
        special["bos_token"] = source.bos_token
    tokenizer.add_special_tokens({name: text for name, text in special.items() if text})


def _load(job: JobFile, field: str, uri: str, folder: Path) -> PreTrainedTokenizerBase:
    cure = "Put the tokenizer's files beside the model."
    try:
        tokenizer = load_tokenizer(job.spec, folder)
    except Exception as error:  # each tokenizer's class fails in a way of its own
        if not any(any(folder.glob(pattern)) for pattern in ("*token*", "*vocab*", "*.model")):
            raise JobError(Reason.INVALID_MODEL, f"{field}: {uri} has no tokenizer. {cure}") from error
        if "trust_remote_code" in str(error):
            cure = "Read the code that comes with it, then set model.trustRemoteCode."
        message = f"{field}: the tokenizer of {uri} cannot be loaded: {gist(error, 300)} {cure}"
        raise JobError(Reason.INVALID_MODEL, message) from error
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # with no files, transformers builds an empty one
        raise JobError(Reason.INVALID_MODEL, f"{field}: {uri} has no tokenizer. {cure}")
    return tokenizer
