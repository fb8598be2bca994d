"""Rewrites what a chat template would refuse or leave out without a word, so that it still reaches the model."""

import json
from functools import cached_property

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from finetune_api.base import Json

_PROBE = "zqprobe"
_QUESTION, _ANSWER = {"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}


class TemplateFit:
    """What a template can do is found by trying it once."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._tokenizer = tokenizer

    def fit(self, messages: list[Json], tools: list[Json] | None) -> tuple[list[Json], list[Json] | None]:
        if tools and not self._shows_tools:
            listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
            system, *rest = with_system(" ", messages)
            content = f"{system['content']}\n\n<tools>\n{listed}\n</tools>".strip()
            messages, tools = [system | {"content": content}, *rest], None
        if any("tool_calls" in message for message in messages) and not self._shows_calls:
            messages = [_with_calls_as_text(message) for message in messages]
        if any(message["role"] == "tool" for message in messages) and not self._shows_results:
            messages = _with_results_from_the_user(messages)
        if [message["role"] for message in messages[:2]] == ["system", "user"] and not self._shows_system:
            system, first, *rest = messages
            messages = [first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest]
        return messages, tools

    @cached_property
    def _shows_system(self) -> bool:
        return self._shows([{"role": "system", "content": _PROBE}, _QUESTION, _ANSWER])

    @cached_property
    def _shows_tools(self) -> bool:
        function = {"name": _PROBE, "description": "c", "parameters": {"type": "object", "properties": {}}}
        return self._shows([_QUESTION, _ANSWER], [{"type": "function", "function": function}])

    @cached_property
    def _shows_calls(self) -> bool:
        return self._shows([_QUESTION, _calling(_PROBE)])

    @cached_property
    def _shows_results(self) -> bool:
        call = _calling("f") if self._shows_calls else _ANSWER
        return self._shows([_QUESTION, call, {"role": "tool", "tool_call_id": "123456789", "content": _PROBE}, _ANSWER])

    def _shows(self, messages: list[Json], tools: list[Json] | None = None) -> bool:
        try:
            return _PROBE in self._tokenizer.apply_chat_template(messages, tools=tools, tokenize=False)
        except (TemplateError, TypeError, ValueError):
            return False


def with_system(system: str | None, messages: list[Json]) -> list[Json]:
    if not system or messages[0]["role"] == "system":
        return messages
    return [{"role": "system", "content": system}, *messages]


def _calling(name: str) -> Json:
    call = {"id": "123456789", "type": "function", "function": {"name": name, "arguments": {"a": 1}}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def _with_calls_as_text(message: Json) -> Json:
    calls = [json.dumps(call["function"], ensure_ascii=False) for call in message.get("tool_calls", [])]
    parts = [message["content"], *(f"<tool_call>\n{call}\n</tool_call>" for call in calls)]
    return {key: value for key, value in message.items() if key != "tool_calls"} | {
        "content": "\n".join(filter(None, parts))
    }


def _with_results_from_the_user(messages: list[Json]) -> list[Json]:
    """Results that follow each other make one turn, since such templates often insist on taking turns."""
    rewritten: list[Json] = []
    for message in messages:
        if message["role"] == "tool":
            earlier = f"{rewritten.pop()['content']}\n" if rewritten and rewritten[-1]["role"] == "user" else ""
            message = {"role": "user", "content": f"{earlier}<tool_response>\n{message['content']}\n</tool_response>"}
        rewritten.append(message)
    return rewritten
