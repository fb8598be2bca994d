"""How a template writes an assistant's turn, found by having it write one after a made-up question.

A turn is a header, a thought, and the rest. The header belongs to the prompt.
"""

import json
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from finetune_api.base import Json
from finetune_trainer.data.cells import common_prefix_length
from finetune_trainer.data.chat.segments import MarkedChat, omission_error, split_padding
from finetune_trainer.data.chat.template import ANSWER, PROBE, QUESTION, ChatTemplate

_THOUGHT_ENDS = r"</think>|<channel\|>"
_THOUGHT_BEGINS = r"<think>|<\|channel>thought"
_EMPTY_THOUGHT = rf"(?:(?:{_THOUGHT_BEGINS})\s*)?(?:{_THOUGHT_ENDS})\s*"
_LEADING_THOUGHT = re.compile(rf"\s*{_EMPTY_THOUGHT}")
_TRAILING_THOUGHT = re.compile(rf"(?:{_EMPTY_THOUGHT}|(?:{_THOUGHT_BEGINS})\s*)\Z")
_TAG = r"<[^<>\s]{1,48}>|\[/?[A-Z_]{3,32}\]"
_TAG_OR_CHARACTER = re.compile(f"{_TAG}|.", re.DOTALL)
_ASKED, _SAID, _THOUGHT = f"{PROBE}q", f"{PROBE}a", f"{PROBE}t"
_BARE = json.dumps(ANSWER | {"content": _SAID})  # as most answers are


@dataclass(frozen=True)
class TurnFormat:
    empty_thought: str  # what stands for the reasoning of a turn that has none
    lead: str  # from there to the first segment, as in <tool_call>{"name": "
    body: str
    ending: str  # from the last segment, so with the last call's arguments


class TurnFormats:
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._cached_format = lru_cache(maxsize=64)(lambda turn: self._format(json.loads(turn)))
        self._asking = self._after_the_question([], ask=True)
        self.prompt_thought = trailing_thought(self._asking)  # open, closed or empty
        self._header = self._asking.removesuffix(self.prompt_thought)
        before_answer, _, ending = self._after_the_question([ANSWER | {"content": _SAID}]).partition(_SAID)
        self._header = self._header[: shared_start(self._header, before_answer)]
        self._unlearned_ending = ""
        if ending == self._asking and len(tags := list(re.finditer(_TAG, ending))) > 1:
            self._unlearned_ending = ending[tags[0].end() :]  # it asks for an answer after every turn

    @cached_property
    def plain(self) -> TurnFormat:
        return self.of(ANSWER)

    def of(self, turn: Json) -> TurnFormat:
        """How the template writes this turn, without its reasoning, as the last of a conversation."""
        before, core, after = split_padding(turn["content"] or "")
        if not core and "tool_calls" in turn:
            return self._format(turn)
        is_bare = len(turn) == len(ANSWER) and not before and not after
        made_up = self._cached_format(
            _BARE if is_bare else json.dumps(turn | {"content": before + _SAID + after}, default=str)
        )
        return TurnFormat(made_up.empty_thought, made_up.lead, made_up.body.replace(_SAID, core, 1), made_up.ending)

    def thought(self, reasoning: str) -> str:
        opening, closing = self.thought_tags
        return opening + reasoning + closing

    @cached_property
    def has_thoughts(self) -> bool:
        """Whether the model's family has a format for reasoning."""
        return bool(self._own_thought_tags or re.search(f"{_THOUGHT_BEGINS}|{_THOUGHT_ENDS}", self._template.source))

    @property
    def prompt_closes_the_thought(self) -> bool:
        return is_closed(self.prompt_thought)

    @cached_property
    def unlearned_margins(self) -> tuple[str, str]:
        """What of a turn's two ends lies outside the template's own {% generation %} block."""
        around = self._template.around_generation_block()
        if not around:
            return "", ""
        turn, (before, after) = self.plain.empty_thought + self.plain.lead, around
        lengths = (length for length in range(len(turn), 0, -1) if before.endswith(self._header + turn[:length]))
        return turn[: next(lengths, 0)], after if after.isspace() else ""  # the end token is always learned

    @cached_property
    def thought_tags(self) -> tuple[str, str]:
        if self._own_thought_tags:
            return self._own_thought_tags
        if "<channel|>" in self._template.source:
            return "<|channel>thought\n", "\n<channel|>"
        is_tight = self.prompt_thought.endswith(">")
        return ("<think>", "</think>") if is_tight else ("<think>\n", "\n</think>\n\n")

    @cached_property
    def _own_thought_tags(self) -> tuple[str, str] | None:
        reasoning = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _THOUGHT)
        text = self._after_the_question([ANSWER | reasoning | {"content": _SAID}])
        tags = re.match(f"{re.escape(self._header)}(.*?){_THOUGHT}(.*?){_SAID}", text, re.DOTALL)
        return (tags[1], tags[2].removesuffix(self.plain.lead)) if tags else None

    def _format(self, turn: Json) -> TurnFormat:
        chat = MarkedChat([QUESTION, turn])
        text, places = chat.locate(self._template.render_made_up(chat.marked))
        if places[0][1].message != 0:
            raise omission_error("order of the turns around", places[0][1].text)
        start, end = places[1][0][0], places[-1][0][1]
        before = text[places[0][0][1] : start]
        before = before[shared_start(self._header, before) :]
        thought = found[0] if (found := _LEADING_THOUGHT.match(before)) else ""
        return TurnFormat(
            thought, before[len(thought) :], text[start:end], text[end:].removesuffix(self._unlearned_ending)
        )

    def _after_the_question(self, turns: list[Json], *, ask: bool = False) -> str:
        return self._template.probe([QUESTION | {"content": _ASKED}, *turns], ask=ask).partition(_ASKED)[2]


def trailing_thought(text: str) -> str:
    """The opened or empty thought that a text ends with."""
    return found[0] if (found := _TRAILING_THOUGHT.search(text[-64:])) else ""


def is_closed(thought: str) -> bool:
    return bool(re.search(_THOUGHT_ENDS, thought))


def tag_at(text: str, position: int) -> str:
    return found[0] if (found := re.compile(_TAG).match(text, position)) else ""


def shared_start(first: str, second: str) -> int:
    """The length of two texts' common start. It never ends within a tag, which the model sees as one token."""
    if second.startswith(first):
        return len(first)
    return _shared(_TAG_OR_CHARACTER.findall(first), _TAG_OR_CHARACTER.findall(second[: len(first) + 64]))


def shared_end(first: str, second: str) -> int:
    if second.endswith(first):
        return len(first)
    return _shared(_TAG_OR_CHARACTER.findall(first)[::-1], _TAG_OR_CHARACTER.findall(second[-len(first) - 64 :])[::-1])


def _shared(first: list[str], second: list[str]) -> int:
    return sum(map(len, first[: common_prefix_length(first, second)]))
