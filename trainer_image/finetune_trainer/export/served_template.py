"""The chat template that is delivered, with which a bare question becomes the prompt that the model was tuned on.

It uses only what llama.cpp's Jinja has too.
"""

import copy
import json
from typing import Any

from finetune_trainer.data.chat.template import ChatTemplate, TemplateRefusalError
from finetune_trainer.data.tokens.encoding import begin_ids
from finetune_trainer.generation.prompting import Prompter
from finetune_trainer.models.loading.template_additions import Templates, marked, without_additions

_SYSTEM, _QUESTION = "zqsystem", "zqquestion"
_TEXT_OF = (
    "{%- macro text_of(message) -%}{%- if message.content is string -%}{{ message.content }}{%- else -%}"
    "{%- for part in message.content -%}{{ part.text }}{%- endfor -%}{%- endif -%}{%- endmacro -%}"
)


def served_template(prompter: Prompter) -> Templates:
    """None if it cannot be shown to ask a question as training did. The client must then follow prompting.json."""
    prompting, trained = prompter.prompting, prompter.tokenizer.chat_template
    if prompting.redacted or prompting.format == "text" or prompting.prefix is None:
        return None
    extend = _with_defaults if prompting.format == "chat" else _in_place_of
    served: Templates
    if isinstance(trained, dict):
        served = {name: extend(prompter, each) for name, each in trained.items()}
    else:
        served = extend(prompter, trained or "")
    return served if without_additions(served) == trained and _asks_as_in_training(prompter, served) else None


def _with_defaults(prompter: Prompter, template: str) -> str:
    """A request's own system prompt and variables still come first."""
    prompting = prompter.prompting
    lines = [
        f"{{%- if {name} is not defined -%}}{{%- set {name} = {_literal(value)} -%}}{{%- endif -%}}"
        for name, value in prompting.template_args.items()
        if name.isidentifier()
    ]
    if (system := prompting.system_prompt) and prompting.system_in_user_turn:
        start = _literal(f"{system}\n\n")
        is_bare = f"messages[0].content is string and not messages[0].content.startswith({start})"
        first = f"{{'role': 'user', 'content': {start} + messages[0].content}}"
        lines += [f"{{%- if messages[0].role == 'user' and {is_bare} -%}}"]
        lines += [f"{{%- set messages = [{first}] + messages[1:] -%}}{{%- endif -%}}"]
    elif system:
        content = [{"type": "text", "text": system}] if prompting.content_as_parts else system
        first = _literal({"role": "system", "content": content})
        lines += ["{%- if messages[0].role not in ['system', 'developer'] -%}"]
        lines += [f"{{%- set messages = [{first}] + messages -%}}{{%- endif -%}}"]
    return marked("\n".join(lines)) + template if lines else template


def _in_place_of(prompter: Prompter, template: str) -> str:
    """For a model that was tuned with no template, and so on single questions: it is asked the last one."""
    before_system, _, rest = (prompter(_SYSTEM, [_QUESTION]) or "").partition(_SYSTEM)
    after_system, closing = rest.partition(_QUESTION)[::2]
    opening = (prompter(None, [_QUESTION]) or "").partition(_QUESTION)[0]
    with_system = f"{_literal(before_system)} + system + {_literal(after_system)}"
    default = _literal(prompter.prompting.system_prompt or "")
    lines = [
        _TEXT_OF,
        f"{{%- set system = text_of(messages[0]) if messages[0].role == 'system' else {default} -%}}",
        f"{{{{- {_literal(_begin(prompter))} -}}}}",
        f"{{{{- ({with_system}) if system else {_literal(opening)} -}}}}",
        f"{{{{- text_of(messages[-1]) + {_literal(closing)} -}}}}",
    ]
    if not template:
        return marked("\n".join(lines))
    # The base model's template stays in the file, for a job that starts from this model.
    return marked("\n".join([*lines, "{%- if false -%}"])) + template + marked("{%- endif -%}")


def _asks_as_in_training(prompter: Prompter, served: Templates) -> bool:
    prompting, tokenizer = prompter.prompting, copy.copy(prompter.tokenizer)
    tokenizer.chat_template, begin = served, "" if prompting.format == "chat" else _begin(prompter)
    try:
        text = ChatTemplate(tokenizer, {}).render([{"role": "user", "content": _QUESTION}], None, ask=True)
    except TemplateRefusalError:
        return False
    return text == f"{begin}{prompting.prefix}{_QUESTION}{prompting.suffix}"


def _begin(prompter: Prompter) -> str:
    """A server adds no begin token to what a chat template has written."""
    return "".join(prompter.tokenizer.convert_ids_to_tokens(begin_ids(prompter.tokenizer)))


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_literal(key)}: {_literal(each)}' for key, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return "none" if value is None else json.dumps(value, ensure_ascii=False)
