"""From an example to its text, and the parts of that text that are learned."""

import json
import re
import sys
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

from transformers import PreTrainedTokenizerBase

from finetune_api.base import Json
from finetune_api.spec.dataset import Dataset
from finetune_trainer.data.chat.answer_text import AnswerText, any_of, turn_tokens
from finetune_trainer.data.chat.fallbacks import with_system
from finetune_trainer.data.chat.segments import Span
from finetune_trainer.data.chat.template import PROBE, TemplateRefusalError
from finetune_trainer.data.chat.template_args import THINKING_SWITCHES, TemplateArgs
from finetune_trainer.data.chat.turn_formats import is_closed, trailing_thought
from finetune_trainer.data.chat.writer import ChatWriter
from finetune_trainer.data.dropped_rows import Drop
from finetune_trainer.data.errors import bad
from finetune_trainer.data.formats.examples import Chat, Example, PromptCompletion, Text, as_chat
from finetune_trainer.data.formats.split_answers import PREFIX

_SET_FOR_EACH_ROW = {"messages", "tools", "add_generation_prompt"}
PromptStyle = Literal["chat", "plain", "alpaca", "text"]


@dataclass(frozen=True)
class Rendered:
    """A row as text, with the spans of characters that are learned."""

    text: str
    learned: list[Span]
    plain: bool  # no template has placed the special tokens
    needs_end_token: bool
    dropped: Drop | None = None
    template_token: str | None = None  # one that the row's own text has
    image_keys: tuple[str, ...] = ()  # of the images that the template has written a placeholder for
    images: tuple[tuple[int, Span], ...] = ()  # once their tokens are in the text: each one's number and place
    answer_start: str = ""  # what a question has of its answer: the row's prefill, or the tag that opens a thought

    @property
    def why_dropped(self) -> Drop | None:
        """A template's token in a row's own text would begin or end a turn there."""
        return self.dropped or (Drop.TEMPLATE_TOKENS if self.template_token else None)


class Renderer:
    """Turns examples into text, through the chat template or plainly, as the job's dataset settings say."""

    is_for_a_stored_run = False  # of an earlier release, whose repair must give the rows that it had then

    def __init__(self, tokenizer: PreTrainedTokenizerBase, dataset: Dataset) -> None:
        self._tokenizer = tokenizer
        self._dataset = dataset
        self.most_characters = self.most_messages = sys.maxsize  # what lies beyond either is not rendered
        self.pairs_as_chat = dataset.template == "chat" or (
            dataset.template == "auto" and bool(tokenizer.chat_template)
        )
        self._cached_writer = lru_cache(maxsize=64)(self._new_writer)
        self._last_writer: ChatWriter | None = None
        self.styles = PromptStyles()
        self.template_args = TemplateArgs(dataset.template_args)

    @property
    def used_chat_template(self) -> bool:
        return self._last_writer is not None

    @property
    def end_of_turn_id(self) -> int | None:
        """The token that ends an answer, or None until a row has gone through the template."""
        return self._last_writer.end_of_turn_id if self._last_writer else None

    @cached_property
    def answer_text(self) -> AnswerText:
        return AnswerText(self._tokenizer)

    def render(self, where: str, example: Example) -> Rendered:
        everything = self._dataset.loss_on == "all"
        if isinstance(example, Text):
            if self._dataset.loss_on == "completions":
                raise bad("dataset.lossOn is completions, but text rows have none. Remove it.")
            if not example.text.strip():
                return _dropped(Drop.EMPTY_TEXT)
            self.styles.note("text")
            return Rendered(example.text, [(0, len(example.text))], plain=True, needs_end_token=True)

        chat = as_chat(example)
        messages = _with_weights(chat)
        if cause := _why_dropped(chat, messages, everything):
            return _dropped(cause)
        if isinstance(example, PromptCompletion) and not self.pairs_as_chat:
            prompt = self._plain_prompt(example)
            text = prompt + example.completion
            return Rendered(text, [(0 if everything else len(prompt), len(text))], plain=True, needs_end_token=True)
        messages = self._within_length(messages)
        if token := self._template_token_in(messages):
            messages = list(map(self._without_its_end_token, messages))
            token = self._template_token_in(messages)
        text, learned = self._write(where, chat, messages, ask=False)
        # With no token that ends a turn, the model would never learn to stop.
        unended = self.end_of_turn_id is None and messages[-1]["role"] == "assistant"
        learned = [(0, len(text))] if everything else learned
        keys = self._last_writer.image_keys(messages) if chat.images and self._last_writer else ()
        return Rendered(text, learned, False, unended, None, token, keys)

    def render_question(self, where: str, question: PromptCompletion | Chat) -> Rendered:
        """The text of a question, up to where the model's answer begins."""
        chat = as_chat(question)
        messages = chat.messages[:1] if isinstance(question, PromptCompletion) else chat.messages
        if _asks_nothing(messages):
            return _dropped(Drop.EMPTY_PROMPT)
        if isinstance(question, PromptCompletion) and not self.pairs_as_chat:
            return Rendered(self._plain_prompt(question), [], plain=True, needs_end_token=False)
        within_length = self._within_length(messages)
        if within_length[-1]["role"] == "assistant" and within_length[-1].get(PREFIX):
            text, start = self._with_prefill(where, chat, within_length), within_length[-1]["content"]
        else:
            text, _ = self._write(where, chat, within_length, ask=True)
            start = "" if is_closed(thought := trailing_thought(text)) else thought
        keys = self._last_writer.image_keys(messages) if chat.images and self._last_writer else ()
        return Rendered(text, [], False, False, None, self._template_token_in(messages), keys, answer_start=start)

    def _with_prefill(self, where: str, chat: Chat, messages: list[Json]) -> str:
        """The prompt of messages whose last one begins the answer. It ends where that one does."""
        *asked, start = messages
        if start["content"].rfind("<think>") > start["content"].rfind("</think>"):
            reasons = replace(chat, other_answer=(start | {"content": "", "reasoning_content": "."},))
            text, _ = self._write(where, reasons, asked, ask=True)
            return text.removesuffix(trailing_thought(text)) + str(start["content"])
        text, _ = self._write(where, chat, [*asked, start | {"content": start["content"] + PROBE}], ask=False)
        return text.rpartition(PROBE)[0]

    def _plain_prompt(self, pair: PromptCompletion) -> str:
        system = pair.system or self._dataset.system_prompt
        self.styles.note("alpaca" if pair.plain_prompt else "plain", system)
        prompt = pair.plain_prompt or pair.prompt
        return f"{system}\n\n{prompt}" if system else prompt

    def _write(self, where: str, chat: Chat, messages: list[Json], *, ask: bool) -> tuple[str, list[Span]]:
        if not self._tokenizer.chat_template:
            raise bad(
                f"{where} needs a chat template, and the model's tokenizer has none. Set tokenizer.chatTemplateFrom to "
                "a model that has one, or tokenizer.chatTemplate."
            )
        messages = with_system(self._dataset.system_prompt, _with_system_column(chat.system, messages))
        arguments = self._dataset.template_args | (chat.template_args or {})
        for name in _SET_FOR_EACH_ROW & arguments.keys():
            raise bad(
                f'{where}: dataset.templateArgs or chat_template_kwargs sets "{name}", as each row does. Remove it.'
            )
        try:
            if arguments:
                self.template_args.note(where, arguments, self._writer(arguments, chat.tools))
            arguments = self._for_reasoning(where, [*messages[-1:], *chat.other_answer], arguments, chat.tools)
            writer = self._last_writer = self._writer(arguments, chat.tools)
            written = writer.write(messages, chat.tools, ask=ask)
        except TemplateRefusalError as refusal:
            raise bad(f"{where} {refusal}. Change the row, or set tokenizer.chatTemplate.") from refusal
        self.styles.note("chat", messages[0]["content"] if messages[0]["role"] == "system" else None, arguments)
        return written

    def _for_reasoning(self, where: str, answers: list[Json], arguments: Json, tools: list[Json] | None) -> Json:
        """An answer with reasoning gets the prompt that asks for some, where the usual one rules it out."""
        writer = self._writer(arguments, tools)
        if not writer.formats.prompt_closes_the_thought:
            return arguments
        if not any(writer.with_reasoning_apart(each).get("reasoning_content") for each in answers):
            return arguments
        for switch in THINKING_SWITCHES:
            if not self._writer(arguments | {switch: True}, tools).formats.prompt_closes_the_thought:
                if switch in arguments:
                    raise bad(
                        f"{where} has reasoning, for which {switch}: {json.dumps(arguments[switch])} leaves no room. "
                        "Remove the reasoning, or that from dataset.templateArgs or the row's chat_template_kwargs."
                    )
                return arguments | {switch: True}
        return arguments

    def _writer(self, arguments: Json, tools: list[Json] | None) -> ChatWriter:
        return self._cached_writer(json.dumps(arguments, default=str) if arguments else "{}", bool(tools))

    def _new_writer(self, arguments: str, with_tools: bool) -> ChatWriter:
        return ChatWriter(self._tokenizer, json.loads(arguments), with_tools=with_tools)

    def _within_length(self, messages: list[Json]) -> list[Json]:
        """A huge conversation ends at the first question after the tokens that can be kept."""
        characters = 0
        for count, message in enumerate(messages):
            if message["role"] == "user" and (characters > self.most_characters or count > self.most_messages):
                return messages[: count + 1]
            characters += len(message["content"])
        return messages

    def _template_token_in(self, messages: list[Json]) -> str | None:
        if self.is_for_a_stored_run:
            return None
        return next((found[0] for each in messages if (found := self._template_tokens.search(each["content"]))), None)

    def _without_its_end_token(self, message: Json) -> Json:
        """Some exports end each answer with the token that the template adds anyway."""
        content = message["content"].rstrip()
        tokens = list(self._template_tokens.finditer(content)) if message["role"] == "assistant" else []
        is_ended = len(tokens) == 1 and tokens[0].end() == len(content) and tokens[0].start()
        return message | {"content": content[: tokens[0].start()]} if is_ended else message

    @cached_property
    def _template_tokens(self) -> re.Pattern[str]:
        return any_of(turn_tokens(self._tokenizer))


def _dropped(cause: Drop) -> Rendered:
    return Rendered("", [], plain=True, needs_end_token=False, dropped=cause)


def _with_system_column(system: str | None, messages: list[Json]) -> list[Json]:
    if not system or (messages[0]["role"] == "system" and system.strip() in messages[0]["content"]):
        return messages
    return [{"role": "system", "content": system}, *messages]


def _with_weights(chat: Chat) -> list[Json]:
    """A weight of 0 for the prompt's own answers, and for an empty one, which is a gap and would teach silence."""
    return [
        each | {"weight": 0} if each["role"] == "assistant" and (i < chat.prompt_turns or _is_empty(each)) else each
        for i, each in enumerate(chat.messages)
    ]


def _why_dropped(chat: Chat, messages: list[Json], everything: bool) -> Drop | None:
    if chat.is_marked_bad:
        return Drop.MARKED_BAD
    if chat.left_out:
        return chat.left_out
    answers = [each for each in messages[chat.prompt_turns :] if each["role"] == "assistant"]
    if all(map(_is_empty, answers)):
        return Drop.EMPTY_ANSWER
    if everything:
        return None
    if not any(each.get("weight", 1) for each in answers):
        return Drop.ALL_WEIGHTS_ZERO
    return Drop.EMPTY_PROMPT if _asks_nothing(_with_system_column(chat.system, messages)) else None


def _is_empty(answer: Json) -> bool:
    return not (answer["content"].strip() or "tool_calls" in answer or "reasoning_content" in answer)


def _asks_nothing(messages: list[Json]) -> bool:
    """A system text stands for the question only in a conversation that has no place for one."""
    asked = [each for each in messages if each["role"] == "user"]
    return not any(each["content"].strip() for each in asked or [each for each in messages if each["role"] == "system"])


@dataclass
class PromptStyles:
    """How the rows ask their questions, since the tuned model must be asked in the same way."""

    rows: Counter[PromptStyle] = field(default_factory=Counter)
    system_prompts: dict[PromptStyle, list[str | None]] = field(default_factory=dict)
    template_args: list[Json] = field(default_factory=list)

    def note(self, style: PromptStyle, system_prompt: str | None = None, template_args: Json | None = None) -> None:
        self.rows[style] += 1
        _remember(self.system_prompts.setdefault(style, []), system_prompt or None)
        if style == "chat":
            _remember(self.template_args, template_args or {})


def _remember(known: list[Any], value: object) -> None:
    if len(known) < 2 and value not in known:  # two show that they vary, in flat memory
        known.append(value)
