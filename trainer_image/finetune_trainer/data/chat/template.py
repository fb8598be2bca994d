"""A chat template with its variables, run as a server would run it."""

import re
from datetime import datetime
from functools import cached_property

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase
from transformers.utils.chat_template_utils import render_jinja_template

from finetune_api.base import Json
from finetune_api.reasons import gist
from finetune_trainer.data.formats.image_markers import as_parts, has_image_markers
from finetune_trainer.patches.transformers import compile_chat_template

PROBE = "zqprobe"
QUESTION, ANSWER = {"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}
PROBE_TOOLS = [
    {
        "type": "function",
        "function": {"name": "zqtool", "description": "c", "parameters": {"type": "object", "properties": {}}},
    }
]
SYSTEM = {"role": "system", "content": "s"}
_EXCHANGE = [QUESTION | {"content": PROBE}, ANSWER | {"content": PROBE}]
_STARTED = datetime.now()  # for templates that print the date, so that a row reads the same each time


class TemplateRefusalError(Exception):
    """A template refuses or spoils a row. The text completes a sentence that begins with the row's place."""


class ChatTemplate:
    """A tokenizer's chat template, compiled. `with_tools` picks the second one that some have for rows with tools."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, arguments: Json, *, with_tools: bool = False) -> None:
        self.probe_tools = PROBE_TOOLS if with_tools else None
        self.source: str = tokenizer.get_chat_template(None, self.probe_tools)
        self._compiled = compile_chat_template(self.source)
        self._variables = tokenizer.special_tokens_map | {"documents": None} | arguments
        # Jinja's own render would merge these for each row, which takes as long as a short template does.
        self._globals = dict(self._compiled.globals) | self._variables | {"strftime_now": _STARTED.strftime}

    def render(self, messages: list[Json], tools: list[Json] | None, *, ask: bool = False) -> str:
        """The text of a conversation. `ask` adds the generation prompt."""
        given = [
            _with_parts(each) if self.needs_parts or has_image_markers(each["content"]) else each for each in messages
        ]
        return self._render(given, tools, ask)

    def probe(self, messages: list[Json], *, ask: bool = False) -> str:
        """The text of a made-up conversation, or an empty one if the template refuses it."""
        try:
            return self.render_made_up(messages, ask=ask)
        except TemplateRefusalError:
            return ""

    def render_made_up(self, messages: list[Json], *, ask: bool = False) -> str:
        """The text of a made-up conversation, with which we find out what the template does."""
        opening = [SYSTEM] if self._needs_system and messages[0]["role"] != "system" else []
        return self.render([*opening, *messages], self.probe_tools, ask=ask)

    def reads(self, variable: str) -> bool:
        return bool(re.search(rf"\b{re.escape(variable)}\b", self.source))

    def around_generation_block(self) -> tuple[str, str] | None:
        """What comes before and after an answer's {% generation %} block, if the template has one."""
        if self.needs_parts or not re.search(r"\{%-?\s*generation\s*-?%\}", self.source):
            return None
        try:
            (text,), (spans,) = render_jinja_template(
                [[QUESTION, ANSWER]],
                self.probe_tools,
                chat_template=self.source,
                return_assistant_tokens_mask=True,
                **self._variables,
            )
        except (TemplateError, TypeError):
            return None
        return (text[: spans[0][0]], text[spans[-1][1] :]) if spans else None

    @cached_property
    def needs_parts(self) -> bool:
        """The templates of some vision models print nothing of a content that is plain text."""
        return not self._shows(_EXCHANGE) and self._shows(list(map(_with_parts, _EXCHANGE)))

    @cached_property
    def _needs_system(self) -> bool:
        """Some templates take the first message for the system's, whatever its role."""
        return not self._shows(_EXCHANGE) and self._shows([SYSTEM, *_EXCHANGE])

    def _shows(self, messages: list[Json]) -> bool:
        try:
            return self._render(messages, self.probe_tools, False).count(PROBE) >= 2
        except TemplateRefusalError:
            return False

    def _render(self, messages: list[Json], tools: list[Json] | None, ask: bool) -> str:
        try:
            variables = self._globals | {"messages": messages, "tools": tools, "add_generation_prompt": ask}
            return "".join(self._compiled.root_render_func(self._compiled.new_context(variables, shared=True)))
        except (MemoryError, OverflowError, RecursionError):  # the caller's limits name these
            raise
        except Exception as error:  # a template can raise whatever Python can
            raise TemplateRefusalError(f"is refused by the chat template: {gist(error).rstrip('.')}") from error


def _with_parts(message: Json) -> Json:
    return message | {"content": as_parts(message["content"] or "") or [{"type": "text", "text": ""}]}
