"""A conversation's text, under the one rule: every segment is in it, and every segment that should be learned is.

The text is the prompt that a server would send for the last answer, then that answer. Templates drop the reasoning of
earlier turns, so they are given none, and each turn's is put in afterwards.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

from transformers import PreTrainedTokenizerBase

from finetune_api.base import Json
from finetune_trainer.data.chat.fallbacks import TemplateFallbacks, stricter_variants
from finetune_trainer.data.chat.segments import MarkedChat, Span, check_tools, check_turn, without_markers
from finetune_trainer.data.chat.template import ChatTemplate, TemplateRefusalError
from finetune_trainer.data.chat.turn_formats import (
    TurnFormat,
    TurnFormats,
    is_closed,
    shared_end,
    shared_start,
    tag_at,
    trailing_thought,
)
from finetune_trainer.data.formats.image_markers import keys_in
from finetune_trainer.data.formats.split_answers import PREFILL, PREFIX, split_at_loss_markers, with_loss_markers

_OURS = ("reasoning_content", "weight", PREFIX, PREFILL)  # the keys of a message that no template is given


@dataclass(frozen=True)
class _Turn:
    """An assistant's turn, split into what the template writes and what goes before that."""

    message: Json
    for_the_template: Json
    reasoning: str | None
    preface: str  # what it says beside its calls, if the template has no place for that


class ChatWriter:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, arguments: Json, *, with_tools: bool) -> None:
        self._added_tokens = tokenizer.get_added_vocab()
        self.template = ChatTemplate(tokenizer, arguments, with_tools=with_tools)
        self.formats = TurnFormats(self.template)
        self._fallbacks = TemplateFallbacks(tokenizer, arguments)

    @cached_property
    def end_of_turn_id(self) -> int | None:
        """The token that the template ends an answer with."""
        endings = [token for token in self._added_tokens if self.formats.plain.ending.rstrip().endswith(token)]
        return self._added_tokens[max(endings, key=len)] if endings else None

    def write(self, messages: list[Json], tools: list[Json] | None, *, ask: bool = False) -> tuple[str, list[Span]]:
        """The text, and the turns whose weight is not 0. With `ask`, it ends where a further answer would begin."""
        messages, refusals = [self.with_reasoning_apart(with_loss_markers(each)) for each in messages], []
        for variant in stricter_variants(*self._fallbacks.apply(messages, tools)):
            try:
                return self._write(*variant, ask)
            except TemplateRefusalError as refusal:
                refusals.append(refusal)
        raise refusals[-1]

    def image_keys(self, messages: list[Json]) -> tuple[str, ...]:
        """The keys of the images in the order of the text, in which the results of tools may have moved."""
        return tuple(keys_in(self._fallbacks.apply(messages, None)[0]))

    def with_reasoning_apart(self, message: Json) -> Json:
        """A <think> block stays as it is written only for a model that has no format for it."""
        if message["role"] != "assistant" or "</think>" not in message["content"] or not self.formats.has_thoughts:
            return message
        thought, _, answer = message["content"].partition("</think>")
        if not thought.lstrip().startswith("<think>") and "</think>" not in self.template.source:
            return message
        thoughts = (message.get("reasoning_content"), thought.strip().removeprefix("<think>").strip())
        return message | {"content": answer.lstrip(), "reasoning_content": "\n\n".join(filter(None, thoughts))}

    def _write(self, messages: list[Json], tools: list[Json] | None, ask: bool) -> tuple[str, list[Span]]:
        turns = {index: self._split(each) for index, each in enumerate(messages) if each["role"] == "assistant"}
        answer = turns.pop(len(messages) - 1, None) if len(messages) > 1 and not ask else None
        history = messages[:-1] if answer else messages
        chat = MarkedChat([turns[i].for_the_template if i in turns else each for i, each in enumerate(history)])
        ask = ask or answer is not None
        text, places = chat.locate(self.template.render(chat.marked, tools, ask=ask))
        if text != without_markers(self.template.render(chat.unmarked, tools, ask=ask)):
            raise TemplateRefusalError("is rewritten by the chat template, so that its turns cannot be told apart")
        check_tools(tools or [], text)

        written, cursor = _TextBuilder(self.formats.unlearned_margins), 0
        groups = [
            (key, [place for place, _ in each]) for key, each in itertools.groupby(places, lambda p: p[1].message)
        ]
        for number, (index, own) in enumerate(groups):
            if turn := turns.get(index):
                floor = max(cursor, groups[number - 1][1][-1][1] if number else 0)
                ceiling = groups[number + 1][1][0][0] if number + 1 < len(groups) else len(text)
                start, end, thought, rest = self._earlier_turn(turn, text, (own[0][0], own[-1][1]), (floor, ceiling))
                written.add(text[cursor:start])
                is_own = turn.reasoning and self.formats.prompt_closes_the_thought
                written.add_turn(turn.message, "" if is_own else self.formats.prompt_thought, thought, rest)
                cursor = end
        prompt_thought = trailing_thought(text[max(cursor, places[-1][0][1] if places else 0) :]) if answer else ""
        written.add(text[cursor : len(text) - len(prompt_thought)])
        if answer:
            turn_format = self.formats.of(answer.for_the_template)
            thought = self._last_thought(answer, turn_format, prompt_thought)
            rest = answer.preface + turn_format.lead + turn_format.body + turn_format.ending
            written.add_turn(answer.message, prompt_thought, thought, rest)
        return "".join(written.parts), written.learned

    def _split(self, message: Json) -> _Turn:
        reasoning, preface = message.get("reasoning_content"), ""
        given = {key: value for key, value in message.items() if key not in _OURS}
        if "tool_calls" in message:
            said = "" if self._fallbacks.shows_text_beside_calls else message["content"].strip()
            if said and self.formats.plain.lead.strip():  # all that it writes is in some channel, as with gpt-oss
                reasoning = "\n\n".join(filter(None, (reasoning, said)))
            elif said:
                preface = f"{said}\n\n"
            given = self._fallbacks.in_call_style(given | {"content": ""} if said else given)
        return _Turn(message, given, reasoning, preface)

    def _earlier_turn(self, turn: _Turn, text: str, segments: Span, bounds: Span) -> tuple[int, int, str, str]:
        """Where it starts and ends in the template's text, and the thought and the rest that take its place."""
        turn_format, (first, last), (floor, ceiling) = self.formats.of(turn.for_the_template), segments, bounds
        start = first - shared_end(turn_format.lead, text[floor:first])
        before = text[floor:start]
        empty = turn_format.empty_thought if before.endswith(turn_format.empty_thought) else ""
        empty = empty or trailing_thought(before)
        end = last + self._length_of_ending(turn_format.ending, text[last:ceiling])
        thought = self.formats.thought(turn.reasoning) if turn.reasoning else empty
        return start - len(empty), end, thought, turn.preface + text[start:end]

    def _length_of_ending(self, as_last: str, following: str) -> int:
        """Some templates end a turn with another token when more follow, and some only with the next one's header."""
        length = shared_start(as_last, following)
        next_tag, usual = tag_at(following, length), self.formats.plain.ending.strip()
        if usual:
            is_another_end = as_last[length:].strip() == usual and tag_at(usual, 0) == usual
            return length + len(next_tag) * is_another_end
        return length + len(next_tag) * (next_tag in self._added_tokens)

    def _last_thought(self, turn: _Turn, turn_format: TurnFormat, in_the_prompt: str) -> str:
        if turn.reasoning:
            return self.formats.thought(turn.reasoning)
        if in_the_prompt == self.formats.prompt_thought and turn_format.empty_thought.startswith(in_the_prompt):
            return turn_format.empty_thought or (self.formats.thought("") if turn.reasoning == "" else "")
        if not in_the_prompt or is_closed(in_the_prompt):
            return in_the_prompt
        return in_the_prompt + self.formats.thought_tags[1]


class _TextBuilder:
    def __init__(self, unlearned_margins: tuple[str, str]) -> None:
        self.parts: list[str] = []
        self.learned: list[Span] = []
        self._length, self._margins = 0, unlearned_margins

    def add(self, text: str) -> None:
        self.parts.append(text)
        self._length += len(text)

    def add_turn(self, message: Json, prompt_thought: str, thought: str, rest: str) -> None:
        """Adds an assistant's turn. The part of its thought that the generation prompt has is not learned."""
        whole = thought + rest
        start = shared_start(prompt_thought, thought)
        start = max(start, len(self._margins[0])) if whole.startswith(self._margins[0]) else start
        end = len(whole.removesuffix(self._margins[1]))
        check_turn(message, whole[start:end])
        self.add(whole[:start])
        for text, is_learned in split_at_loss_markers(whole[start:end]):
            if is_learned and message.get("weight", 1):
                self.learned.append((self._length, self._length + len(text)))
            self.add(text)
        self.add(whole[end:])
