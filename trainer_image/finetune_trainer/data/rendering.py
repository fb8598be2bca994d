"""From an example to its text, and the parts of that text that are learned."""

import json
import os
import sys
from dataclasses import dataclass
from functools import cached_property

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase
from transformers.utils.chat_template_utils import render_jinja_template
from trl.chat_template_utils import (
    get_chat_template_end_of_turn_token_id,
    get_training_chat_template,
    is_chat_template_stop_token_trained,
)

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.dataset import Dataset
from finetune_trainer.data.examples import Chat, Example, Pair, Text

Span = tuple[int, int]


@dataclass(frozen=True)
class Rendered:
    text: str
    learned: list[Span]
    plain: bool  # no template has placed the special tokens
    needs_end_token: bool


class Renderer:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, dataset: Dataset) -> None:
        self._tokenizer = tokenizer
        self._dataset = dataset
        self.most_characters = sys.maxsize  # turns beyond these are not looked for
        self._special_tokens = tokenizer.special_tokens_map
        self._pairs_as_chat = dataset.template == "chat" or (
            dataset.template == "auto" and bool(tokenizer.chat_template)
        )
        self.used_chat_template = False

    @cached_property
    def end_of_turn_id(self) -> int | None:
        try:
            token_id: int | None = get_chat_template_end_of_turn_token_id(self._tokenizer)
        except (TemplateError, TypeError):  # it insists on something that TRL's probe lacks
            return None
        return token_id

    def render(self, where: str, example: Example) -> Rendered:
        everything = self._dataset.loss_on == "all"
        if isinstance(example, Text):
            if self._dataset.loss_on == "completions":
                message = "dataset.lossOn is completions, but text rows have none. Remove it."
                raise JobError(Reason.INVALID_DATASET, message)
            learned = [(0, len(example.text))] if example.text.strip() else []
            return Rendered(example.text, learned, plain=True, needs_end_token=True)

        system = example.system or self._dataset.system_prompt
        if isinstance(example, Pair) and not self._pairs_as_chat:
            prompt = plain_prompt(system, example.plain_prompt or example.prompt)
            text = prompt + example.completion
            learned = [(0 if everything else len(prompt), len(text))] if example.completion.strip() else []
            return Rendered(text, learned, plain=True, needs_end_token=True)
        if isinstance(example, Pair):
            turns = [{"role": "user", "content": example.prompt}, {"role": "assistant", "content": example.completion}]
            example = Chat(turns, prompt_turns=1)

        messages, tools = self._spell_out_tools(with_system(system, example.messages), example.tools)
        prompt_turns = example.prompt_turns and example.prompt_turns + len(messages) - len(example.messages)
        try:
            text, learned = self._render_chat(where, messages, tools, prompt_turns or 0, everything)
        except (TemplateError, TypeError) as error:
            raise JobError(
                Reason.INVALID_DATASET,
                f"{where} is refused by the chat template: {error}. Change the row, or set tokenizer.chatTemplate.",
            ) from error
        # With no token that ends a turn, the model would never learn to stop.
        unended = self.end_of_turn_id is None and messages[-1]["role"] == "assistant"
        if not any(
            each["role"] == "assistant" and (each["content"].strip() or "tool_calls" in each) for each in messages
        ):
            learned = []  # an empty answer is a gap in the data, and would teach silence
        return Rendered(text, learned, plain=False, needs_end_token=unended)

    def _spell_out_tools(self, messages: list[Json], tools: list[Json] | None) -> tuple[list[Json], list[Json] | None]:
        """A template that knows no tools would leave them out without a word, so they go into the text."""
        template = str(self._tokenizer.chat_template)
        if tools and "tools" not in template:
            listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
            system, *rest = with_system(" ", messages)
            content = f"{system['content']}\n\n<tools>\n{listed}\n</tools>".strip()
            messages, tools = [system | {"content": content}, *rest], None
        if "tool_calls" not in template and any("tool_calls" in message for message in messages):
            messages = [_with_calls_as_text(message) for message in messages]
        return messages, tools

    def _render_chat(
        self, where: str, messages: list[Json], tools: list[Json] | None, prompt_turns: int, everything: bool
    ) -> tuple[str, list[Span]]:
        if not self._tokenizer.chat_template:
            raise JobError(
                Reason.INVALID_DATASET,
                f"{where} needs a chat template, and the model's tokenizer has none. Set tokenizer.chatTemplateFrom to "
                "a model that has one, or tokenizer.chatTemplate.",
            )
        self.used_chat_template = True
        if self._marked_template and not everything and not prompt_turns and all(map(_is_wanted, messages)):
            texts, spans = render_jinja_template(
                [messages], tools, chat_template=self._marked_template, return_assistant_tokens_mask=True,
                **self._special_tokens,
            )  # fmt: skip
            return texts[0], spans[0]
        text = self._text(messages, tools)
        return text, [(0, len(text))] if everything else self._find_turns(where, text, messages, tools, prompt_turns)

    @cached_property
    def _marked_template(self) -> str | None:
        """A template that marks the assistant's turns with their end token: the model's, or TRL's version of it."""
        try:
            template = get_training_chat_template(self._tokenizer, require_prefix_preservation=False)
        except ValueError:
            return None
        template = template or self._tokenizer.get_chat_template()
        return template if is_chat_template_stop_token_trained(self._tokenizer, template) else None

    def _find_turns(
        self, where: str, text: str, messages: list[Json], tools: list[Json] | None, prompt_turns: int
    ) -> list[Span]:
        """An assistant turn is what the conversation up to it has, beyond the prompt that asks for it."""
        spans: list[Span] = []
        cursor = 0
        for index, message in enumerate(messages):
            if cursor > self.most_characters:
                break
            if message["role"] != "assistant" or index < prompt_turns:
                continue
            prompt = self._text(messages[:index], tools, ask=True) if index else ""
            through = text if index == len(messages) - 1 else self._text(messages[: index + 1], tools)
            start, end = _shared_length(prompt, text), _shared_length(through, text)
            if not index or start < cursor or message["content"].strip() not in text[start:end] or start == end:
                start, end = self._search_turn(where, text, messages[: index + 1], cursor)
            spans += [(start, end)] if _is_wanted(message) else []
            cursor = end
        return spans

    def _search_turn(self, where: str, text: str, messages: list[Json], cursor: int) -> Span:
        """For a template that writes a turn differently once others follow it, or moves the system prompt."""
        if len(messages) > 1 and messages[-2]["role"] != "assistant":
            question = messages[-2]["content"].strip()
            if (found := text.find(question, cursor)) >= 0:
                cursor = found + len(question)
        answer = messages[-1]["content"].rpartition("</think>")[2].strip()
        if not answer or (start := text.find(answer, cursor)) < 0:
            raise JobError(
                Reason.INVALID_DATASET,
                f"{where}: message {len(messages)} cannot be found in what the chat template makes of the row. Set "
                "tokenizer.chatTemplate to one that prints it, or dataset.lossOn to all.",
            )
        end = start + len(answer)
        if self.end_of_turn_id is not None:
            token = self._tokenizer.convert_ids_to_tokens(self.end_of_turn_id)
            if (found := text.find(token, end, end + len(token) + 8)) >= 0:
                end = found + len(token)
        return start, end

    def _text(self, messages: list[Json], tools: list[Json] | None, *, ask: bool = False) -> str:
        template = self._tokenizer.get_chat_template(None, tools)
        texts, _ = render_jinja_template(
            [messages], tools, chat_template=template, add_generation_prompt=ask, **self._special_tokens
        )
        return str(texts[0])


def _is_wanted(message: Json) -> bool:
    return bool(message.get("weight", 1))  # OpenAI's way to leave a turn out of the loss


def _with_calls_as_text(message: Json) -> Json:
    calls = [json.dumps(call["function"], ensure_ascii=False) for call in message.get("tool_calls", [])]
    parts = [message["content"], *(f"<tool_call>\n{call}\n</tool_call>" for call in calls)]
    return {key: value for key, value in message.items() if key != "tool_calls"} | {
        "content": "\n".join(filter(None, parts))
    }


def with_system(system: str | None, messages: list[Json]) -> list[Json]:
    if not system or messages[0]["role"] == "system":
        return messages
    return [{"role": "system", "content": system}, *messages]


def plain_prompt(system: str | None, prompt: str) -> str:
    return f"{system}\n\n{prompt}" if system else prompt


def _shared_length(part: str, whole: str) -> int:
    return len(part) if whole.startswith(part) else len(os.path.commonprefix([part, whole]))  # noqa: RUF071
