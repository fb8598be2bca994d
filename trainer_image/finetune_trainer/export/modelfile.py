"""The Modelfile, with which `ollama create` imports a whole model's folder."""

from pathlib import Path

from finetune_api.base import Json
from finetune_trainer.data.tokens.encoding import begin_ids
from finetune_trainer.export.configs import GENERATION_CONFIG
from finetune_trainer.export.go_template import go_template
from finetune_trainer.export.tokenizer_files import TOKENIZER_CONFIG
from finetune_trainer.generation.prompting import Prompter
from finetune_trainer.runtime.files import read_json

MODELFILE = "Modelfile"
_OLLAMA_CONTEXT_TOKENS = 4096  # beyond which it cuts a prompt silently


def modelfile(folder: Path, prompter: Prompter, longest_row: int) -> str:
    prompting = prompter.prompting
    system = prompting.system_prompt
    lines = ["# In this folder: ollama create NAME", "FROM .", *_template_lines(folder, prompter)]
    if system and _can_be_quoted(system):
        lines.append(f'SYSTEM """{system}"""')
    lines += [f'PARAMETER stop """{token}"""' for token in prompting.stop if _can_be_quoted(token)]
    parameters = _sampling(read_json(folder / GENERATION_CONFIG))
    if longest_row > _OLLAMA_CONTEXT_TOKENS:
        parameters["num_ctx"] = longest_row
    return "\n".join([*lines, *(f"PARAMETER {name} {value}" for name, value in parameters.items())]) + "\n"


def _template_lines(folder: Path, prompter: Prompter) -> list[str]:
    prompting, tokenizer = prompter.prompting, prompter.tokenizer
    is_chat, system = prompting.format == "chat", prompting.system_prompt
    # Ollama adds the begin token by this one setting, and even where the text has it already.
    added_by_ollama = tokenizer.bos_token if read_json(folder / TOKENIZER_CONFIG).get("add_bos_token") else None
    begin = "" if is_chat else "".join(tokenizer.convert_ids_to_tokens(begin_ids(tokenizer)))

    def render(system: str | None, turns: list[str]) -> str | None:
        text = prompter(system, turns)
        return None if text is None else (begin + text.removeprefix(begin)).removeprefix(added_by_ollama or "")

    template = go_template(render, system, is_chat=is_chat, holds_system=not _can_be_quoted(system or ""))
    if template is None:
        note = "# The chat template has no form that Ollama can render. Apply it yourself, and send the whole prompt."
        return [note, 'TEMPLATE """{{ .Prompt }}"""']
    return [f'TEMPLATE """{template}"""']


def _can_be_quoted(text: str) -> bool:
    """A Modelfile has no escapes, and its parser drops what is not printable."""
    return '"""' not in text and all(each.isprintable() or each in "\n\t" for each in text)


def _sampling(config: Json) -> Json:
    """As transformers would answer. Ollama's own defaults sample, and penalize the repeats that JSON is made of."""
    parameters = {"temperature": 0, "repeat_penalty": config.get("repetition_penalty") or 1}
    if config.get("do_sample"):
        defaults = {"temperature": 1, "top_k": 50, "top_p": 1, "min_p": 0}
        parameters |= {name: value if config.get(name) is None else config[name] for name, value in defaults.items()}
    return parameters
