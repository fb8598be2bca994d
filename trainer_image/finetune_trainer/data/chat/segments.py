"""Finds where a chat template writes each segment (a text or a call), by putting markers around it.

Searching for a segment instead would find a short answer such as "user" in the template's own words.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from finetune_api.base import Json
from finetune_trainer.data.chat.template import TemplateRefusalError
from finetune_trainer.data.errors import excerpt
from finetune_trainer.data.formats.image_markers import has_image_markers, texts_around, with_texts_changed

Span = tuple[int, int]
# Digits pass through every filter that templates use. An even number opens a segment, and the next one closes it.
_MARKER_START = "~86021507"
_MARKER = re.compile(rf"{_MARKER_START}(\d+)~")
# Templates look at how a question begins and ends, as in <tool_response> or /nothink. The markers go inside of that.
_OPENING, _CLOSING = re.compile(r"<[\w|]{1,32}>"), re.compile(r"(</[\w|]{1,32}>|/no_?think|/think)\Z")
_NAMES = {"system": "system text", "user": "question", "assistant": "answer", "tool": "tool result"}


@dataclass(frozen=True)
class Segment:
    message: int
    name: str
    text: str


class MarkedChat:
    def __init__(self, messages: list[Json]) -> None:
        self.segments: list[Segment] = []
        self.marked = [self._marked(index, message) for index, message in enumerate(messages)]
        # A template may skip an empty message, whose place must be known too.
        self.unmarked = [
            each if each["content"] is None or _has_text(each["content"]) or "tool_calls" in each else marked
            for each, marked in zip(messages, self.marked, strict=True)
        ]

    def locate(self, marked_text: str) -> tuple[str, list[tuple[Span, Segment]]]:
        """The text without its markers, and each segment with its place, in the text's order."""
        parts = _MARKER.split(marked_text)
        places: dict[int, Span] = {}
        position = len(parts[0])
        for index in range(1, len(parts), 2):
            number, inner = int(parts[index]), parts[index + 1]
            if number % 2 == 0 and parts[index + 2 : index + 3] == [str(number + 1)]:
                places.setdefault(number // 2, (position, position + len(inner)))
            position += len(inner)
        text = "".join(parts[::2])
        for number, segment in enumerate(self.segments):
            if number not in places or not is_kept_in(segment.text, text[slice(*places[number])]):
                raise omission_error(segment.name, segment.text)
        return text, [(place, self.segments[number]) for number, place in places.items()]

    def _marked(self, index: int, message: Json) -> Json:
        role, content = message["role"], message["content"]
        changes: Json = {}
        if has_image_markers(content):  # the template is given each text between the images as a part of its own
            changes["content"] = with_texts_changed(content, lambda text: self._marked_text(index, role, text))
            changes["content"] += "" if _has_text(content) else self._mark(index, _NAMES[role], "")
        elif (content and content.strip()) or not (role == "system" or "tool_calls" in message):
            changes["content"] = self._marked_text(index, role, content)
        if "tool_calls" in message:
            changes["tool_calls"] = [
                call | {"function": call["function"] | {"name": self._mark(index, "call", call["function"]["name"])}}
                for call in message["tool_calls"]
            ]
        return message | changes

    def _marked_text(self, index: int, role: str, text: str) -> str:
        before, core, after = split_padding(text, with_tags=role != "assistant")
        return before + self._mark(index, _NAMES[role], core) + after

    def _mark(self, index: int, name: str, text: str) -> str:
        number = 2 * len(self.segments)
        self.segments.append(Segment(index, name, text))
        return f"{_MARKER_START}{number}~{text}{_MARKER_START}{number + 1}~"


def _has_text(content: str) -> bool:
    return any(map(str.strip, texts_around(content)))


def without_markers(text: str) -> str:
    return _MARKER.sub("", text) if _MARKER_START in text else text


def split_padding(text: str, *, with_tags: bool = False) -> tuple[str, str, str]:
    """The white space before, the text itself, and the white space after."""
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    if with_tags and start < end:
        start = opening.end() if (opening := _OPENING.match(text, start)) else start
        end = closing.start() if (closing := _CLOSING.search(text, max(start, end - 40), end)) else end
    return text[:start], text[start:end], text[max(start, end) :]


def check_turn(message: Json, learned: str) -> None:
    """Refuses an assistant's turn unless each of its segments is in the text that would be learned."""
    for name, text in _segments_of(message):
        if not is_kept_in(text.strip(), learned):
            raise omission_error(name, text)


def check_tools(tools: list[Json], text: str) -> None:
    for tool in tools:
        if not is_kept_in(name := str(tool["function"].get("name", "")), text):
            raise omission_error("tool", name)


def is_kept_in(segment: str, text: str) -> bool:
    """A template may escape a segment, or change its spacing, and still keep it."""
    if segment in text:
        return True
    spellings = (segment, json.dumps(segment, ensure_ascii=False), json.dumps(segment), repr(segment))
    return any(_letters(each) in _letters(text) for each in spellings)


def omission_error(name: str, text: str) -> TemplateRefusalError:
    return TemplateRefusalError(f"would lose the {name} {excerpt(text)}, which the chat template leaves out or changes")


def _segments_of(message: Json) -> Iterator[tuple[str, str]]:
    yield "answer", message["content"] or ""
    yield "reasoning", message.get("reasoning_content", "")
    for call in message.get("tool_calls", ()):
        yield "call", call["function"]["name"]
        yield from (("argument", each) for each in _texts_in(call["function"]["arguments"]))


def _texts_in(value: Any) -> Iterator[str]:
    """Null is left out, since templates spell it in their own ways. Its key must still be there."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif value is not None:
        yield str(value)


@lru_cache(maxsize=8)
def _letters(text: str) -> str:
    return re.sub(r"\W+", "", text).casefold()
