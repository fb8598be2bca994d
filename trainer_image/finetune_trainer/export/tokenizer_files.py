"""The tokenizer's files: the base model's, with the run's tokens and chat template written into them."""

import copy
import shutil
from pathlib import Path

from transformers import PreTrainedTokenizerBase

from finetune_api.base import Json
from finetune_api.spec import JobSpec
from finetune_trainer.data.tokens.encoding import begin_ids
from finetune_trainer.models.loading.template_additions import Templates
from finetune_trainer.models.loading.tokenizer import load_as_served, load_tokenizer
from finetune_trainer.runtime.files import edited

TOKENIZER_CONFIG = "tokenizer_config.json"
_NAMED_TOKENS = ("bos_token", "eos_token", "pad_token")
_PROBE = " It's 12,345 km\n\n\tto Zürich (苏黎世)!  "


def update_tokenizer_files(folder: Path, base: Path, trained: PreTrainedTokenizerBase, spec: JobSpec) -> dict[str, int]:
    """`folder` has a copy of the files in `base`. Returns the ids of the special tokens that the run changed."""
    original = load_tokenizer(spec, base)
    named = {name: getattr(trained, name) for name in _NAMED_TOKENS}
    changed = {name: token for name, token in named.items() if token and token != getattr(original, name)}
    if trained.is_fast and not (folder / "tokenizer.json").exists():  # a converter cannot do without
        trained.backend_tokenizer.save(str(folder / "tokenizer.json"))
    if _added_tokens(trained) != _added_tokens(original):
        _write_added_tokens(folder, trained)
    _write_named_tokens(folder, changed)
    if trained.chat_template != original.chat_template:
        _save_chat_template(folder, trained)
    if not (folder / "config.json").exists():  # from which a loader would otherwise learn the class
        with edited(folder / TOKENIZER_CONFIG) as config:
            config.setdefault("tokenizer_class", type(trained).__name__)
    _translate_for_transformers_4(folder, trained)

    if _behaviour(load_tokenizer(spec, folder)) != _behaviour(trained):
        # As when the adapter in lora.from brought a tokenizer that is not the model's.
        for name in ("special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt"):
            (folder / name).unlink(missing_ok=True)
        trained.save_pretrained(folder)
        _translate_for_transformers_4(folder, trained)
    return {f"{name}_id": trained.convert_tokens_to_ids(token) for name, token in changed.items()}


def write_chat_template(folder: Path, spec: JobSpec, trained: PreTrainedTokenizerBase, template: Templates) -> None:
    """Gives the folder that template, unless it has it. The base may be a run's result, with that run's defaults."""
    if load_as_served(spec, folder).chat_template != template:
        (served := copy.copy(trained)).chat_template = template
        _save_chat_template(folder, served)


def _added_tokens(tokenizer: PreTrainedTokenizerBase) -> dict[int, Json]:
    return {index: token.__getstate__() for index, token in sorted(tokenizer.added_tokens_decoder.items())}


def _behaviour(tokenizer: PreTrainedTokenizerBase) -> tuple[object, ...]:
    text = _PROBE + " a ".join(token.content for _, token in sorted(tokenizer.added_tokens_decoder.items()))
    named = [getattr(tokenizer, name) for name in _NAMED_TOKENS]
    return tokenizer.get_vocab(), named, tokenizer.chat_template, tokenizer.encode(text, verbose=False)


def _write_added_tokens(folder: Path, tokenizer: PreTrainedTokenizerBase) -> None:
    """Each reader has its own place for them."""
    tokens = _added_tokens(tokenizer)
    if (folder / "tokenizer.json").exists():
        with edited(folder / "tokenizer.json") as file:
            file["added_tokens"] = [{"id": index} | token for index, token in tokens.items()]
    with edited(folder / TOKENIZER_CONFIG) as config:
        if "added_tokens_decoder" in config:
            config["added_tokens_decoder"] = {str(index): token for index, token in tokens.items()}
    if any((folder / name).exists() for name in ("added_tokens.json", "tokenizer.model", "vocab.json")):
        with edited(folder / "added_tokens.json") as file:
            file |= {token["content"]: index for index, token in tokens.items() if index >= tokenizer.vocab_size}


def _write_named_tokens(folder: Path, tokens: dict[str, str]) -> None:
    with edited(folder / TOKENIZER_CONFIG) as config:
        config |= tokens
    if (folder / "special_tokens_map.json").exists():
        with edited(folder / "special_tokens_map.json") as file:
            file |= tokens


def _save_chat_template(folder: Path, tokenizer: PreTrainedTokenizerBase) -> None:
    """Wherever the base model has one too, so that no reader finds the old one."""
    shutil.rmtree(folder / "additional_chat_templates", ignore_errors=True)
    for name in ("chat_template.jinja", "chat_template.json"):
        (folder / name).unlink(missing_ok=True)
    tokenizer.save_chat_templates(folder, {}, None, save_jinja_files=True)
    with edited(folder / TOKENIZER_CONFIG) as config:
        if config.pop("chat_template", None):
            tokenizer.save_chat_templates(folder, config, None, save_jinja_files=False)


def _translate_for_transformers_4(folder: Path, tokenizer: PreTrainedTokenizerBase) -> None:
    """Rewrites what only transformers 5 saves and reads, in words that both versions read."""
    with edited(folder / TOKENIZER_CONFIG) as config:
        if isinstance(config.get("extra_special_tokens"), list):
            config["additional_special_tokens"] = config.pop("extra_special_tokens")
        if config.pop("backend", None) is None and config.get("tokenizer_class") != "TokenizersBackend":
            return
        for key in ("is_local", "local_files_only"):
            config.pop(key, None)
        if named := config.pop("model_specific_special_tokens", None):
            config["extra_special_tokens"] = named
        # Version 4's LlamaTokenizer takes any add_prefix_space as an order to read tokenizer.model.
        is_llama = config.get("tokenizer_class") == "LlamaTokenizer" and config.get("add_prefix_space") is not None
        if is_llama or config.get("tokenizer_class") == "TokenizersBackend":
            config["tokenizer_class"] = "PreTrainedTokenizerFast"
            config["model_input_names"] = list(tokenizer.model_input_names)
        config["add_bos_token"] = begin_ids(tokenizer) == [tokenizer.bos_token_id]
